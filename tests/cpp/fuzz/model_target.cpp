#include "base/hash.h"
#include "base/json_checksum.h"
#include "model/module_folder.h"
#include "shoal/shoal.h"
#include "state/checkpoint_folder.h"
#include "targets.h"
#include "train/position.h"

namespace shoal::fuzz {
namespace {

enum Variant : char { kManifest, kTensors, kCheckpoint, kVariants };

std::string contents(const fs::path& path) { return std::string(MappedFile(path).bytes()); }

/// A run with every kind of column and step, of which each input replaces one file.
const fs::path& run_folder() {
  static const fs::path folder = [] {
    const std::string rows =
        put(scratch("rows.csv"),
            "label,x,id,tags,at\nup,1,a,p|q,2024-01-02\ndown,2,a,q,2024-01-03\nup,,b,,\ndown,4,c,p,\n");
    const ColumnOptions columns{.preprocess = {{"impute"},
                                               {"buckets", {"x"}, "2"},
                                               {"min-max"},
                                               {"vocabulary", {"id"}},
                                               {"cross", {"id", "x.bucket"}, "5"}}};
    train({.data = {rows},
           .valid_fraction = 0.25,
           .columns = columns,
           .model = {.dim = 2, .hidden = {2}},
           .loop = {.epochs = 1},
           .resources = {.threads = 1},
           .out = scratch("run")});
    return scratch("run");
  }();
  return folder;
}

fs::path checkpoint_folder() { return CheckpointFolder(run_folder()).path_of(1); }

/// A manifest's text without its own checksum, and the way back. Otherwise no edit would get past that check.
std::string entries_of(const fs::path& manifest) {
  const std::string text = contents(manifest);
  return text.substr(0, text.rfind(",\n  \"xxh3\""));
}

std::string manifest_of(std::string_view entries) { return with_own_checksum(std::string(entries) + "\n}"); }

std::vector<std::string> seeds() {
  static const std::vector<std::string> all = [] {
    return std::vector{seed(kManifest, entries_of(run_folder() / "model/model.json")),
                       seed(kTensors, contents(run_folder() / "model/table-00000.safetensors")),
                       seed(kCheckpoint, entries_of(checkpoint_folder() / "checkpoint.json"))};
  }();
  return all;
}

void open_model(std::string_view manifest) {
  put(run_folder() / "model/model.json", manifest_of(manifest));
  if (load_module(run_folder() / "model")) return;
  const std::size_t rows =
      Model::load(run_folder()).predict({scratch("rows.csv")}, {.resources = {.threads = 1}}).size();
  expect(rows >= 4, "rows are lost");
}

void open_tensors(std::string_view bytes) {
  const SafetensorsFile file(put(scratch("tensors"), bytes), std::nullopt);
  for (std::size_t rows = 0; rows < 32; ++rows) {
    try {
      hash_bytes(bytes_of(file.integers("keys", {rows})), hash_bytes(bytes_of(file.floats("weights", {rows, 3}))));
      return;
    } catch (const InputError&) {
      // Another number may fit.
    }
  }
  throw InputError("no shape fits");
}

/// With the right checksum, which only a forger could give it. Any exception will do then, but no crash.
bool open_checkpoint(std::string_view text) {
  put(checkpoint_folder() / "checkpoint.json", manifest_of(text));
  try {
    const Checkpoint checkpoint = Checkpoint::open(checkpoint_folder(), {});
    Position::from_json(checkpoint.read_entry("position"));
    for (const SavedTable& table : checkpoint.snapshot().tables)
      table.read(ReadMode(), [](const Page& page) {
        expect(page.weights.size() % std::max<std::size_t>(page.keys.size(), 1) == 0, "a page is ragged");
      });
    return true;
  } catch (const Error&) {
    return false;
  } catch (const Json::exception&) {
    return false;
  }
}

bool run(unsigned variant, std::string_view input) {
  seeds();
  if (variant % kVariants == kCheckpoint) return open_checkpoint(input);
  try {
    variant % kVariants == kManifest ? open_model(input) : open_tensors(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Target model_target() { return {"model", seeds, run}; }

}  // namespace shoal::fuzz
