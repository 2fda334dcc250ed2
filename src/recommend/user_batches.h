#pragma once

#include "recommend/side_reader.h"

// These functions read the users for whom items are to be found, and pass on their rows in batches of at most so many
// `rows`. The `groups` of a batch have the keys of its queries.

namespace shoal {

using UserSink = std::function<void(const Rows&)>;

/// One of `count` parts that take the distinct users in turn.
struct UserPart {
  std::size_t number = 0;
  std::size_t count = 1;
};

/// Passes on the first row of each distinct user of a part, and warns if a user's rows differ.
void read_users(const Source& source, const SideReader& reader, std::size_t rows, UserPart part, const UserSink& use);

/// Passes on a row for each distinct query. `on_block` gets every block, with the keys of its rows' queries.
void read_queries(const Source& source, const SideReader& reader, std::size_t rows, const UserSink& use,
                  const std::function<void(const Rows&, std::span<const std::uint64_t>)>& on_block);

}  // namespace shoal
