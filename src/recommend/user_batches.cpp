#include "recommend/user_batches.h"

#include <set>

#include "base/hash.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "prepare/queries.h"

namespace shoal {
namespace {

/// Collects rows, and passes them on whenever it has a whole batch.
class Batcher {
 public:
  Batcher(const SideReader& reader, std::size_t rows, const UserSink& use)
      : shape_(reader.schema.shape()), rows_(rows), use_(use) {
    shape_.text_width = 1 + reader.cells.size();
    batch_ = Rows(shape_);
  }

  void add(const Rows& block, std::size_t row, std::uint64_t query) {
    batch_.append(block, row);
    queries_.push_back(query);
    if (batch_.size() == rows_) flush();
  }

  void flush() {
    if (queries_.empty()) return;
    batch_.groups.append(queries_);
    use_(batch_);
    batch_.reshape(shape_, 0);
    batch_.groups.resize(0);
    queries_.clear();
  }

 private:
  RowShape shape_;
  std::size_t rows_;
  const UserSink& use_;
  Rows batch_;
  std::vector<std::uint64_t> queries_;
};

/// Finds those of a ranking model's columns that differ between one user's rows, as an item's do in a log.
class VaryingCells {
 public:
  explicit VaryingCells(const SideReader& reader) : reader_(reader), id_(reader.schema.id_of(Side::kUser)) {}

  void add(const Rows& block) {
    const std::size_t width = reader_.cells.size();
    for (std::size_t row = 0; width > 0 && row < block.size(); ++row) {
      const std::size_t first = users_.insert(id_.keys_in(block, row)[0]) * width;
      for (std::size_t i = 0; i < width; ++i) {
        const std::uint64_t hash = hash_bytes(block.texts[row * block.text_width + 1 + i], 0);
        if (first + i == hashes_.size()) hashes_.push_back(hash);
        if (hashes_[first + i] != hash) names_.insert(reader_.cells[i]);
      }
    }
  }

  /// Returns whether it had anything to warn of.
  bool warn_of(const Source& source) const {
    if (names_.empty()) return false;
    warn(reader_.context,
         format_message("{}: a user's rows differ in {}, which the ranking model takes for all of that user's "
                        "candidates. Give what describes an item with {--items}.",
                        source.name(), listed(std::vector(names_.begin(), names_.end()))));
    return true;
  }

 private:
  const SideReader& reader_;
  Field id_;
  KeyIndex users_;
  std::vector<std::uint64_t> hashes_;
  std::set<std::string> names_;
};

std::vector<std::uint64_t> queries_with_cells(const Schema& schema, const Rows& block) {
  std::vector<std::uint64_t> keys = query_keys(schema, block);
  for (std::size_t row = 0; row < block.size(); ++row) {
    for (std::size_t i = 1; i < block.text_width; ++i)
      keys[row] = hash_bytes(block.texts[row * block.text_width + i], keys[row]);
  }
  return keys;
}

}  // namespace

void read_users(const Source& source, const SideReader& reader, std::size_t rows, UserPart part, const UserSink& use) {
  const Field id = reader.schema.id_of(Side::kUser);
  Batcher batcher(reader, rows, use);
  VaryingCells varying(reader);
  KeyIndex users;
  KeyIndex ambiguous;
  std::vector<std::uint64_t> first_queries;
  reader.read(source, [&](const Rows& block) {
    varying.add(block);
    const std::vector<std::uint64_t> queries = queries_with_cells(reader.schema, block);
    for (std::size_t row = 0; row < block.size(); ++row) {
      const std::uint32_t user = users.insert(id.keys_in(block, row)[0]);
      if (user == first_queries.size()) {
        first_queries.push_back(queries[row]);
        if (user % part.count == part.number) batcher.add(block, row, queries[row]);
      }
      if (first_queries[user] != queries[row]) ambiguous.insert(id.keys_in(block, row)[0]);
    }
  });
  batcher.flush();
  if (varying.warn_of(source) || ambiguous.size() == 0) return;
  warn(reader.context, fmt::format("{}: the rows of {} of {} differ in the user's columns. Only the first counts.",
                                   source.name(), with_commas(ambiguous.size()), counted(users.size(), "user")));
}

void read_queries(const Source& source, const SideReader& reader, std::size_t rows, const UserSink& use,
                  const std::function<void(const Rows&, std::span<const std::uint64_t>)>& on_block) {
  Batcher batcher(reader, rows, use);
  VaryingCells varying(reader);
  KeyIndex known;
  reader.read(source, [&](const Rows& block) {
    varying.add(block);
    const std::vector<std::uint64_t> queries = queries_with_cells(reader.schema, block);
    for (std::size_t row = 0; row < block.size(); ++row) {
      if (const std::size_t before = known.size(); known.insert(queries[row]) == before)
        batcher.add(block, row, queries[row]);
    }
    on_block(block, queries);
  });
  batcher.flush();
  varying.warn_of(source);
}

}  // namespace shoal
