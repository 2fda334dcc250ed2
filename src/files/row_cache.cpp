#include "files/row_cache.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/plugin.h"
#include "base/safetensors.h"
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

}  // namespace

RowCache::RowCache(const Source& source, const std::vector<DataFile>& files, std::vector<Range> wanted,
                   const TextOptions& options, const ReadPlan& plan)
    : source_(source), files_(files), wanted_(std::move(wanted)), plan_(plan) {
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
  key.put(options.separator.value_or(0)).put(options.header ? int{*options.header} : -1).put_array(options.format);
  key.put_array(options.encoding)
      .put(options.decimal.value_or(0))
      .put(options.skip_lines.value_or(-1))
      .put(options.skip_bad_rows)
      .put_texts(options.names);
  for (const DataFile& file : files)
    key.put_array(file.is_remote() ? file.name : fs::absolute(file.place.root).string());
  path_ = fs::path(options.cache) / (in_hex(hash_bytes(key.bytes())) + ".rows");
  make_folder(options.cache, options.cache);
}

std::uint64_t RowCache::checksum_of_origin(const Context& context) const {
  static const std::uint64_t program = checksum_of_file(own_binary());
  Checksum checksum;
  checksum.add(Writer().put(program).bytes());
  CancellationToken cancellation(context);
  std::string piece(1U << 20U, '\0');
  for (std::size_t i = 0; i < files_.size(); ++i) {
    checksum.add(Writer().put(files_[i].size).bytes());
    if (wanted_[i].size() == 0) continue;
    const std::unique_ptr<ByteSource> bytes = ByteSource::open(files_[i], true, cancellation);
    for (std::uint64_t at = 0;;) {
      const std::size_t size = bytes->read_at(at, piece);
      if (size == 0) break;
      at += size;
      cancellation.throw_if_stopped();
      checksum.add({piece.data(), size});
    }
  }
  return checksum.value();
}

std::uint64_t RowCache::read(const ConsumerFactory& consumers, const Context& context, const Parse& parse) const {
  const std::uint64_t origin = checksum_of_origin(context);
  if (std::error_code ignored; !fs::is_regular_file(path_, ignored)) return fill(origin, consumers, context, parse);
  const File file = File::open(path_);
  const std::uint64_t end = std::max(file.size(), sizeof(Trailer)) - sizeof(Trailer);
  Trailer trailer;
  file.read_at(end, room_of(trailer));
  if (trailer.origin != origin || trailer.blocks_end > end ||
      trailer.checksum != checksum_of_file(path_, end + offsetof(Trailer, checksum)))
    return fill(origin, consumers, context, parse);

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
