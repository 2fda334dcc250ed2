#include "train/checkpoint_coordinator.h"

#include "base/atomic_files.h"
#include "base/text.h"
#include "comm/aborted.h"
#include "optim/optimizer.h"

namespace shoal {
namespace {

/// What rank 0 asks of another host.
enum class CheckpointRequest : std::uint8_t { kWritePages, kRunTasks, kEnd };

/// What a message from another host holds. All but `kRows` end the answer to a request.
enum class CheckpointAnswer : std::uint8_t { kRows, kDone, kNotFound };

void put_pages(Writer& message, std::vector<PageFile>& pages) {
  message.put(pages.size());
  for (const PageFile& page : pages)
    message.put(page.table).put_array(page.name).put(page.rows).put(page.checksum).put(page.is_in_store);
  pages.clear();
}

PageFile get_page(Reader& message) {
  return {message.get<std::size_t>(), std::string(message.text()), message.get<std::size_t>(),
          message.get<std::uint64_t>(), message.flag()};
}

/// Carries out rank 0's requests on another host.
class CheckpointParticipant {
 public:
  CheckpointParticipant(const CheckpointLinks& links, std::size_t host, const PageStore* store)
      : links_(links), host_(host), store_(store) {}

  std::string write_pages(Reader& request, const Snapshot& snapshot, ReadMode read_mode,
                          const std::atomic<bool>& is_abandoned) {
    staged_ = request.text();
    folder_ = request.text();
    const std::span<const std::size_t> extensions = request.array<std::size_t>(snapshot.tables.size());
    // The folder's name is new, so if it is here, it is rank 0's.
    std::error_code ignored;
    sees_folder_ = fs::is_directory(staged_, ignored);
    for (std::size_t table = 0; table < snapshot.tables.size(); ++table) {
      const SavedTable& saved = snapshot.tables[table];
      if (!saved.read) continue;
      std::size_t number = 0;
      saved.read(read_mode, [&](const Page& page) {
        if (is_abandoned) throw Aborted();
        throw_unless_finite(page.weights);
        if (page.keys.empty()) return;
        put({table, name_of_page(table, host_, extensions[table], number++), page.keys.size()}, saved, page);
      });
    }
    Writer answer;
    put_pages(answer.put(CheckpointAnswer::kDone), written_);
    return answer.put(sees_folder_).take();
  }

  std::string run_tasks(Reader& request) const {
    Writer answer;
    answer.put(CheckpointAnswer::kDone);
    while (!request.rest().empty()) {
      FileTask task{host_, request.texts(), std::string(request.text())};
      run_file_task(task, staged_, folder_);
      answer.put_array(task.checksums);
    }
    return answer.take();
  }

 private:
  void put(PageFile file, const SavedTable& table, const Page& page) {
    if (store_ != nullptr && !upload(file, table, page)) store_ = nullptr;
    if (!file.is_in_store && sees_folder_)
      file.checksum = write_page(File::create(staged_ / file.name, folder_ / file.name), table, page);
    if (file.is_in_store || sees_folder_) return written_.push_back(std::move(file));
    Writer message;
    put_pages(message.put(CheckpointAnswer::kRows), written_);
    message.put(file.table).put_array(file.name).put_array(page.keys).put_array(page.weights);
    links_.mesh->send(links_.channel, 0, message.bytes());
  }

  bool upload(PageFile& file, const SavedTable& table, const Page& page) const {
    const std::unique_ptr<StagedPath> scratch = make_scratch_folder("");
    const fs::path local = scratch->path() / "page";
    file.checksum = write_page(File::create(local, local), table, page);
    // A store cannot stage files. With its checksum in its name, a page never replaces one that has other contents.
    const std::string name = fs::path(file.name).replace_extension(in_hex(file.checksum) + ".safetensors");
    file.is_in_store = store_->upload(local, name_in_store(folder_, name));
    if (file.is_in_store) file.name = name;
    return file.is_in_store;
  }

  const CheckpointLinks& links_;
  std::size_t host_;
  const PageStore* store_;
  fs::path staged_;
  fs::path folder_;
  bool sees_folder_ = false;
  std::vector<PageFile> written_;  ///< Rank 0 has yet to hear of these.
};

}  // namespace

void CheckpointCoordinator::request_pages(CheckpointWriter& writer, std::size_t tables) {
  if (links_.hosts == 1) return;
  writer.share_tasks(links_.hosts, [this, &writer](std::vector<FileTask>& tasks) { run_tasks(tasks, writer); });
  std::vector<std::size_t> extensions(tables);
  for (std::size_t table = 0; table < tables; ++table) extensions[table] = writer.extension_of(table);
  Writer request;
  request.put(CheckpointRequest::kWritePages).put_array(writer.staged_folder().native());
  request.put_array(writer.folder().native()).put_array(extensions);
  for (std::size_t host = 1; host < links_.hosts; ++host) links_.mesh->send(links_.channel, host, request.bytes());
  next_host_ = 1;
}

void CheckpointCoordinator::collect_pages(CheckpointWriter& writer) {
  while (next_host_ < links_.hosts) take_next(&writer);
}

void CheckpointCoordinator::take_next(CheckpointWriter* writer) {
  const std::size_t host = next_host_;
  const std::string message = links_.mesh->receive(links_.channel, host);
  Reader items(message);
  const auto kind = items.get<CheckpointAnswer>();
  if (kind != CheckpointAnswer::kRows) ++next_host_;
  if (writer == nullptr) return;
  if (kind == CheckpointAnswer::kNotFound) throw NotFoundError(items.message());
  for (std::size_t left = items.count(); left > 0; --left) writer->add_page_file(get_page(items));
  if (kind == CheckpointAnswer::kDone) {
    sees_folder_[host] = items.flag();
    return;
  }
  const auto table = items.get<std::size_t>();
  const std::string name = fs::path(items.text()).filename();
  writer->add_page(table, {items.array<std::uint64_t>(), items.array<float>()}, name);
}

void CheckpointCoordinator::run_tasks(std::vector<FileTask>& tasks, const CheckpointWriter& writer) const {
  std::map<std::size_t, std::vector<FileTask*>> of_others;
  std::vector<FileTask*> own;
  for (FileTask& task : tasks) (sees_folder_[task.host] ? of_others[task.host] : own).push_back(&task);
  for (const auto& [host, theirs] : of_others) {
    Writer request;
    request.put(CheckpointRequest::kRunTasks);
    for (const FileTask* task : theirs) request.put_texts(task->names).put_array(task->parity);
    links_.mesh->send(links_.channel, host, request.bytes());
  }
  // The other hosts wait until their answers are taken, so a missing file is reported only after that.
  std::optional<Message> missing;
  try {
    for (FileTask* task : own) run_file_task(*task, writer.staged_folder(), writer.folder());
  } catch (const NotFoundError& error) {
    missing = error.message();
  }
  for (const auto& [host, theirs] : of_others) {
    const std::string message = links_.mesh->receive(links_.channel, host);
    Reader items(message);
    if (items.get<CheckpointAnswer>() == CheckpointAnswer::kNotFound) {
      missing = items.message();
      continue;
    }
    for (FileTask* task : theirs) task->checksums = items.vector<std::uint64_t>();
  }
  if (missing) throw NotFoundError(*missing);
}

void CheckpointCoordinator::finish() {
  while (next_host_ < links_.hosts) take_next(nullptr);
  for (std::size_t host = 1; host < links_.hosts; ++host)
    links_.mesh->send(links_.channel, host, Writer().put(CheckpointRequest::kEnd).bytes());
}

void join_checkpoint(const CheckpointLinks& links, std::size_t host, const Snapshot& snapshot, ReadMode read_mode,
                     const PageStore* store, const std::atomic<bool>& is_abandoned) {
  for (CheckpointParticipant participant(links, host, store);;) {
    const std::string message = links.mesh->receive(links.channel, 0);
    Reader request(message);
    const auto kind = request.get<CheckpointRequest>();
    if (kind == CheckpointRequest::kEnd) return;
    std::string answer;
    try {
      answer = kind == CheckpointRequest::kRunTasks
                   ? participant.run_tasks(request)
                   : participant.write_pages(request, snapshot, read_mode, is_abandoned);
    } catch (const NotFoundError& error) {
      answer = Writer().put(CheckpointAnswer::kNotFound).put_message(error.message()).take();
    }
    links.mesh->send(links.channel, 0, answer);
  }
}

}  // namespace shoal
