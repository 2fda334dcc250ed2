#include "cluster/result_broadcast.h"

#include "base/atomic_files.h"
#include "base/wire.h"

namespace shoal {
namespace {

constexpr std::string_view kYes = "yes";
constexpr std::size_t kPieceBytes = 8U << 20U;

/// Sends a folder's files in pieces. Each piece has a file's name and its next bytes, and is acknowledged. An empty
/// message ends the transfer.
void send_files(const ProcessGroup& process_group, int rank, const fs::path& folder) {
  std::string piece(kPieceBytes, '\0');
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    File file = File::open(entry.path());
    while (const std::size_t size = file.read(piece)) {
      process_group.control().send(
          rank, Writer().put_array(entry.path().filename().native()).put_array(std::span(piece).first(size)).bytes());
      process_group.receive(rank);
    }
  }
  process_group.control().send(rank, "");
}

void receive_files(const ProcessGroup& process_group, const fs::path& folder) {
  std::optional<File> file;
  for (std::string piece; !(piece = process_group.receive(0)).empty();) {
    Reader items(piece);
    const fs::path path = folder / fs::path(items.text()).filename();
    if (!file || file->name() != path) file.emplace(File::create(path, path));
    file->write(items.text());
    process_group.control().send(0, "");
  }
}

}  // namespace

void broadcast_result(const ProcessGroup& process_group, std::string_view report, const FolderUse& save,
                      const fs::path& out) {
  const std::span<const int> others = std::span(process_group.ranks()).subspan(1);
  for (const int rank : others) process_group.control().send(rank, report);
  std::vector<int> wanting;
  for (const int rank : others) {
    if (process_group.receive(rank) == kYes) wanting.push_back(rank);
  }
  if (!wanting.empty()) {
    const std::unique_ptr<StagedPath> scratch = make_scratch_folder(out);
    const fs::path folder = scratch->path() / "model";
    save(folder);
    for (const int rank : wanting) process_group.control().send(rank, folder.native());
    for (const int rank : wanting) {
      if (process_group.receive(rank) != kYes) send_files(process_group, rank, folder);
    }
    for (const int rank : wanting) process_group.receive(rank);
  }
  process_group.control().leave();
}

std::string receive_result(const ProcessGroup& process_group, const FolderUse& load) {
  ControlChannel& control = process_group.control();
  std::string report = process_group.receive(0);
  control.send(0, load ? kYes : "");
  if (load) {
    // The folder's name is new, so if it is here, it is rank 0's.
    const fs::path theirs = process_group.receive(0);
    std::error_code ignored;
    const bool is_here = fs::is_directory(theirs, ignored);
    control.send(0, is_here ? kYes : "");
    const std::unique_ptr<StagedPath> copy = is_here ? nullptr : make_scratch_folder("");
    if (copy) receive_files(process_group, copy->path());
    load(copy ? copy->path() : theirs);
    control.send(0, "");
  }
  control.leave();
  return report;
}

}  // namespace shoal
