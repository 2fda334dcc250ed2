#include "files/row_cache.h"

#include <fmt/format.h>

#include <thread>

#include "base/atomic_files.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/report.h"
#include "base/safetensors.h"
#include "base/system.h"
#include "base/text.h"
#include "data/feed.h"

// A cache file holds blocks, each as its size and what `Rows::write` gives, then the read's messages, and then a
// `Trailer`.

namespace shoal {
namespace {

/// The last bytes of a cache file, which tell whether the file is whole and belongs to the present data.
struct Trailer {
  std::uint64_t origin = 0;  ///< This is the checksum of the data files.
  std::uint64_t blocks_end = 0;
  std::uint64_t checksum = 0;  ///< This covers all bytes of the cache file before it.
};

template <Plain T>
std::span<char> room_of(T& value) {
  return {reinterpret_cast<char*>(&value), sizeof value};
}

/// One block of rows from a cache file, which are encoded already.
struct StoredBlock final : Piece {
  void encode(Encoder& /*encoder*/, Rows& block) override {
    Reader message({bytes.data(), bytes.size()});
    block.append(message);
  }

  std::string place(std::size_t /*row*/) const override { return {}; }

  Buffer<char> bytes;
};

/// Hands out the blocks of a cache file in order.
class StoredFeed final : public Feed {
 public:
  StoredFeed(const File& file, std::uint64_t end) : file_(file), end_(end) {}

  bool next(std::unique_ptr<Piece>& piece) override {
    if (at_ >= end_) return false;
    std::uint64_t size = 0;
    at_ += file_.read_at(at_, room_of(size));
    Buffer<char>& bytes = reuse<StoredBlock>(piece).bytes;
    bytes.resize(std::min(size, end_));
    bytes.resize(file_.read_at(at_, bytes));
    at_ += size;
    return true;
  }

  double fraction() const override {
    return static_cast<double>(at_) / static_cast<double>(std::max<std::uint64_t>(end_, 1));
  }

 private:
  const File& file_;
  std::uint64_t end_;
  std::uint64_t at_ = 0;
};

/// Writes a cache file under a hidden name, and puts it in place when it is whole. After a failure it writes no more.
class CacheWriter {
 public:
  explicit CacheWriter(const fs::path& path) : staged_(path), file_(File::create(staged_.path(), path)) {}

  void write(std::string_view bytes) {
    try {
      if (fault.empty()) file_.write(bytes);
    } catch (const Error& error) {
      fault = error.what();
      file_.discard({0, size_ + bytes.size()});
    }
    checksum_.add(bytes);
    size_ += bytes.size();
  }

  /// The checksum shows if the file did not reach the disk whole, so the file is not synced.
  void commit(std::uint64_t origin, std::string_view notices) {
    const std::uint64_t blocks_end = size_;
    write(notices);
    write(Writer().put(origin).put(blocks_end).bytes());
    write(Writer().put(checksum_.value()).bytes());
    if (fault.empty()) staged_.commit();
  }

  std::string fault;

 private:
  StagedPath staged_;
  File file_;
  Checksum checksum_;
  std::uint64_t size_ = 0;
};

/// Passes each block on to another consumer, and also writes it to the cache file.
class CachingConsumer final : public BlockConsumer {
 public:
  CachingConsumer(CacheWriter& writer, std::unique_ptr<BlockConsumer> inner)
      : writer_(writer), inner_(std::move(inner)) {}

  void process(Rows& block) override {
    block.write(message_.clear());
    inner_->process(block);
  }

  void deliver(const Rows& block) override {
    writer_.write(Writer().put(message_.bytes().size()).bytes());
    writer_.write(message_.bytes());
    inner_->deliver(block);
  }

  void follow_up(const Rows& block) override { inner_->follow_up(block); }

 private:
  CacheWriter& writer_;
  std::unique_ptr<BlockConsumer> inner_;
  Writer message_;
};

/// Lets one process at a time fill an entry of the cache. The lock is only there to save work, so a process that has
/// waited for `seconds` goes on without it.
class EntryLock {
 public:
  EntryLock(const fs::path& entry, double seconds, const Context& context)
      : path_(entry.parent_path() / ("." + entry.filename().string() + ".lock")), file_(File::create(path_, entry)) {
    for (const double deadline = now() + seconds; !file_.try_lock() && now() < deadline;) {
      throw_if_cancelled(context);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
  EntryLock(const EntryLock&) = delete;
  EntryLock& operator=(const EntryLock&) = delete;
  ~EntryLock() {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

 private:
  fs::path path_;
  File file_;
};

/// Reads another source through a `RowCache`.
class CachedSource final : public Source {
 public:
  CachedSource(std::shared_ptr<const Source> rows, std::string identity, TextOptions options)
      : rows_(std::move(rows)), identity_(std::move(identity)), options_(std::move(options)) {
    skips_bad_rows = rows_->skips_bad_rows;
    rereading = rows_->rereading;
  }

  std::string name() const override { return rows_->name(); }
  std::uint64_t extent() const override { return rows_->extent(); }
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override {
    return rows_->sample(revision, expected_names);
  }
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override {
    if (!RowCache::serves(plan)) return rows_->read(plan, consumers, context);
    return RowCache(*this, {Writer().put_array(identity_).put(skips_bad_rows).take()}, options_, plan)
        .read(consumers, context, [&](const auto&... arguments) { return rows_->read(arguments...); });
  }

 private:
  std::shared_ptr<const Source> rows_;
  std::string identity_;
  TextOptions options_;
};

}  // namespace

std::shared_ptr<Source> with_cache(std::shared_ptr<const Source> rows, std::string identity, TextOptions options) {
  return std::make_shared<CachedSource>(std::move(rows), std::move(identity), std::move(options));
}

RowCache::RowCache(const Source& source, Origin origin, const TextOptions& options, const ReadPlan& plan)
    : source_(source), origin_(std::move(origin)), timeout_(options.pipe_timeout), plan_(plan) {
  Writer key;
  plan.schema.write(key);
  key.put(plan.with_label)
      .put(plan.part)
      .put(plan.parts)
      .put(plan.seeks)
      .put(plan.with_weight)
      .put(plan.keeps_bad_rows)
      .put_array(plan.group);
  if (plan.extra_bytes > 0) key.put(plan.extra_bytes);  // The blocks are stored as they were cut.
  if (plan.tag) key.put_array(plan.tag->column).put(plan.tag->is_time);
  key.put_array(origin_.key);
  path_ = fs::path(options.cache) / (in_hex(hash_bytes(key.bytes())) + ".rows");
  make_folder(options.cache, options.cache);
}

std::uint64_t RowCache::checksum_of_origin(const Context& context) const {
  static const std::uint64_t program = checksum_of_file(os::own_binary());
  return hash_bytes(Writer().put(program).put(origin_.checksum ? origin_.checksum(context) : 0).bytes());
}

std::uint64_t RowCache::read(const ConsumerFactory& consumers, const Context& context, const Parse& parse) const {
  const std::uint64_t origin = checksum_of_origin(context);
  if (const std::optional<std::uint64_t> rows = replay(origin, consumers, context)) return *rows;
  const std::optional<FileStatus> before = FileStatus::of(path_);
  if (const EntryLock lock(path_, timeout_, context); FileStatus::of(path_) == before)
    return fill(origin, consumers, context, parse);
  const std::optional<std::uint64_t> rows = replay(origin, consumers, context);
  return rows ? *rows : fill(origin, consumers, context, parse);
}

std::optional<std::uint64_t> RowCache::replay(std::uint64_t origin, const ConsumerFactory& consumers,
                                              const Context& context) const {
  if (std::error_code ignored; !fs::is_regular_file(path_, ignored)) return std::nullopt;
  const File file = File::open(path_);
  const std::uint64_t end = std::max<std::uint64_t>(file.size(), sizeof(Trailer)) - sizeof(Trailer);
  Trailer trailer;
  file.read_at(end, room_of(trailer));
  if (trailer.origin != origin || trailer.blocks_end > end ||
      trailer.checksum != checksum_of_file(path_, end + offsetof(Trailer, checksum)))
    return std::nullopt;

  inform(context, fmt::format("cached   {}, in {}", source_.name(), shown(path_)));
  StoredFeed feed(file, trailer.blocks_end);
  const std::uint64_t rows = read_feed(source_, feed, plan_, consumers, context);
  std::string notices(end - trailer.blocks_end, '\0');
  file.read_at(trailer.blocks_end, notices);
  Reader messages(notices);
  if (const auto skipped = messages.get<std::uint64_t>(); plan_.skipped != nullptr) *plan_.skipped += skipped;
  for (const std::string& message : messages.texts()) inform(context, message);
  for (std::size_t left = messages.count(); left > 0; --left) warn(context, messages.message());
  return rows;
}

std::uint64_t RowCache::fill(std::uint64_t origin, const ConsumerFactory& consumers, const Context& context,
                             const Parse& parse) const {
  CacheWriter writer(path_);
  std::vector<std::string> notes;
  std::vector<Message> warnings;
  Context noting = context;
  noting.log = [&](Severity /*severity*/, std::string_view note) { inform(context, notes.emplace_back(note)); };
  noting.warn = [&](const Message& warning) { warn(context, warnings.emplace_back(warning)); };
  std::uint64_t skipped = 0;
  ReadPlan counting = plan_;
  counting.skipped = &skipped;
  const std::uint64_t rows = parse(
      counting, [&] { return std::make_unique<CachingConsumer>(writer, consumers()); }, noting);
  if (plan_.skipped != nullptr) *plan_.skipped += skipped;
  Writer messages;
  messages.put(skipped).put_texts(notes).put<std::uint64_t>(warnings.size());
  for (const Message& warning : warnings) messages.put_message(warning);
  // A file may have changed while it was read.
  if (checksum_of_origin(context) == origin) writer.commit(origin, messages.bytes());
  if (!writer.fault.empty()) warn(context, "the rows are not cached: " + writer.fault);
  return rows;
}

}  // namespace shoal
