#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/schema.h"
#include "graph/graph.h"
#include "prepare/vocabulary.h"

namespace shoal {

/// A captured module has this as its model's name.
constexpr std::string_view kCapturedName = "captured";

/// What a model needs besides a graph and weights if it was captured from a user's PyTorch module.
///
/// The module got its lists padded, and each id as an index. So each field of the graph is one *place* of a padded
/// row, and each index has a table row under the key of its id. The last index, which all ids without one of their
/// own share, has the key of unknown ids.
struct CapturedModule {
  /// Says where a field of the graph gets its id: from which field of the schema, and from which slot of its list.
  struct Place {
    std::size_t field = 0;
    std::size_t slot = 0;
  };

  /// Says what fills the slots of a field's list that have no id.
  struct Filler {
    std::uint64_t key = 0;
    /// The module may ask for this index as its padding. An empty list is then all padding, and not a missing id.
    std::optional<std::size_t> index;
  };

  using Vocabularies = std::vector<Vocabulary>;

  /// Returns the key of the table row for each index of a field, or `kPadding` for an index that nothing has.
  std::vector<std::uint64_t> row_keys(const Field& field, std::size_t number) const;
  /// Throws an `InputError` unless the graph takes these places of the schema's rows and predicts its labels.
  void check_fits(const Graph& graph, const Schema& schema) const;

  std::vector<Place> places;
  std::vector<Filler> fillers;  ///< There is one for each field of the schema, as there is a vocabulary.
  /// The vocabularies are built only when they are needed, which prediction never does.
  std::function<std::shared_ptr<const Vocabularies>()> vocabularies;
  /// This JSON object tells Python how `forward` takes its inputs, and where the module has each weight.
  std::string description;
  /// For each field, these are the ids of the training rows that have the last index. They are not stored.
  std::vector<KeyIndex> ids_of_last_index{};
};

}  // namespace shoal
