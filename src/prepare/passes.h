#pragma once

#include <functional>

#include "base/hosts.h"
#include "base/parallel.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "data/schema.h"
#include "prepare/row_store.h"

// These functions make passes over stored rows in bounded memory. What they compute does not depend on the number of
// threads.

namespace shoal {

/// The threads, hosts and storage limits that all passes over a run's rows work with.
struct PassContext {
  /// Under a `memory_limit`, rows are kept on disk in `folder`, and fewer threads may be used. It makes the folder.
  PassContext(std::size_t most_threads, const Context& own_context, const Hosts& all_hosts,
              std::optional<std::uint64_t> memory_limit = std::nullopt, const fs::path& folder = {});

  std::size_t threads;
  const Context& context;
  const Hosts& hosts;
  StorageLimits limits;
};

/// Returns how many of `threads` can read within the limit. Throws if the limit is too low for one.
std::size_t threads_within(std::optional<std::uint64_t> memory_limit, std::size_t threads);

using RowTransform = std::function<void(Rows& piece)>;

/// The work that is left after a parallel visit to a piece of rows. `in_order` runs one piece at a time in the order of
/// the pieces, and `afterwards` runs in parallel again. Both may use the piece.
struct Continuation {
  Continuation() = default;
  template <std::invocable InOrder>
  // NOLINTNEXTLINE(google-explicit-constructor): most visits return just a lambda
  Continuation(InOrder first, std::function<void()> second = {})
      : in_order(std::move(first)), afterwards(std::move(second)) {}

  std::function<void()> in_order;
  std::function<void()> afterwards;
};

/// Calls `visit(piece, its first row)` for all pieces of `rows`, on several threads at once.
void scan(const RowStore& rows, const PassContext& passes,
          const std::function<Continuation(Rows& piece, std::size_t first)>& visit);
/// Does the same in pieces of `piece_rows`, for a visit that makes the rows much larger.
void scan(const RowStore& rows, std::size_t piece_rows, const PassContext& passes,
          const std::function<Continuation(Rows& piece, std::size_t first)>& visit);

/// Changes all rows in place.
void rewrite(RowStore& rows, const PassContext& passes, const RowTransform& change);
/// Does what `scan` does, and keeps each piece as `visit` leaves it, which is with `added` more dense values. Wider
/// rows move to a new store, while the old one is freed.
void rewrite(RowStore& rows, std::size_t added, const PassContext& passes,
             const std::function<Continuation(Rows& piece, std::size_t first)>& visit);

/// Calls `use(row, key)` for each id that a field has.
template <typename Use>
void for_each_key(const Rows& rows, const Field& field, const Use& use) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const std::uint64_t key : field.keys_in(rows, row)) use(row, key);
  }
}

template <typename NewKey>
void change_keys(Rows& rows, const Field& field, const NewKey& new_key) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::uint64_t& key : field.keys_in(rows, row)) key = new_key(key);
  }
}

/// Calls `use(field's index, row, key)` in the order of the rows, for different fields at once. `before` changes each
/// piece first.
template <typename Use>
void scan_fields(const RowStore& rows, const std::vector<Field>& fields, const PassContext& passes, const Use& use,
                 const RowTransform& before = {}) {
  Rows piece;
  for (std::size_t first = 0; !fields.empty() && first < rows.size(); first += piece.size()) {
    throw_if_cancelled(passes.context);
    rows.read({first, std::min(first + rows.piece_rows(), rows.size())}, piece);
    if (before) before(piece);
    parallel_for(fields.size(), passes.threads, [&](std::size_t field) {
      for_each_key(piece, fields[field], [&](std::size_t row, std::uint64_t key) { use(field, first + row, key); });
    });
  }
}

}  // namespace shoal
