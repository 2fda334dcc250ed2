#pragma once

#include <functional>
#include <string>

#include "model/manifest.h"
#include "state/snapshot.h"

// These functions name, write and read the files that hold the table rows of a checkpoint.

namespace shoal {

/// Lets a host keep its pages in the object store that holds the run, without rank 0. A name is relative to the run's
/// folder. In rank 0's copy of that folder, an empty file then stands for the page: a *placeholder*.
struct PageStore {
  /// Returns false if this host cannot write to the store.
  std::function<bool(const fs::path& local, const std::string& name)> upload;
  /// Returns false if the page is not to be had.
  std::function<bool(const std::string& name, const fs::path& local)> download;
};

/// One page that has been written.
struct PageFile {
  std::size_t table = 0;
  std::string name;
  std::size_t rows = 0;
  std::uint64_t checksum = 0;
  bool is_in_store = false;
};

/// Returns the name of page `number` among those that a host other than the first writes for a table.
std::string name_of_page(std::size_t table, std::size_t host, std::size_t extension, std::size_t number);
/// Returns the number of the shard of the rows that a file holds: its host for a page, and its own number for a part of
/// the model. It is 0 for any other file.
std::size_t shard_of_file(const std::string& name);
/// Returns what a `PageStore` calls a file of the checkpoint in `folder`.
std::string name_in_store(const fs::path& folder, const std::string& name);
bool is_placeholder(const fs::path& path);

/// Writes and syncs a page, and returns its checksum.
std::uint64_t write_page(File file, const SavedTable& table, const Page& page);
/// Passes on the rows of a page. `table` is its table's entry in the manifest.
void read_page(const fs::path& path, const Json& table, std::size_t rows, const PageSink& use);

}  // namespace shoal
