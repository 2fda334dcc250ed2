#include "python/pickling.h"

namespace shoal::python {

void pack(const EncodedSource& source, Writer& message) { source.write(message); }

void unpack(EncodedSource& place, Reader& message) { new (&place) EncodedSource(message); }

void pack(const PreprocessStage& stage, Writer& message) { stage.write(message); }

void unpack(PreprocessStage& place, Reader& message) { new (&place) PreprocessStage(PreprocessStage::read(message)); }

void pack(const ModuleInputs& inputs, Writer& message) {
  inputs.schema.write(message);
  inputs.preprocessor.write(message);
  for (const Vocabulary& vocabulary : inputs.vocabularies) message.put_array(vocabulary.keys()).put(vocabulary.size());
}

void unpack(ModuleInputs& place, Reader& message) {
  ModuleInputs inputs{.schema = Schema::read(message)};
  inputs.preprocessor = Preprocessor::read(inputs.schema, message);
  while (!message.rest().empty()) {
    const std::span<const std::uint64_t> keys = message.array<std::uint64_t>();
    inputs.vocabularies.emplace_back(keys, message.get<std::size_t>());
  }
  new (&place) ModuleInputs(std::move(inputs));
}

}  // namespace shoal::python
