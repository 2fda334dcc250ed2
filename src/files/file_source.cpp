#include "files/file_source.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/checks.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/url.h"
#include "base/utf8.h"
#include "files/file_reader.h"
#include "files/keyed_format.h"
#include "files/paths.h"
#include "files/row_cache.h"
#include "options/settings.h"

namespace shoal {
namespace {

bool has_pipe(const std::vector<DataFile>& files) {
  return std::any_of(files.begin(), files.end(), [](const DataFile& file) { return file.pipe != nullptr; });
}

/// Returns, for each file, those of its bytes that lie in the plan's part of all the files.
std::vector<Range> stretches_of(const std::vector<DataFile>& files, const ReadPlan& plan) {
  std::uint64_t total = 0;
  for (const DataFile& file : files) total += file.size;
  const Range stretch = share({0, total}, plan.part, plan.parts);
  std::vector<Range> stretches;
  std::uint64_t start = 0;
  for (const DataFile& file : files) {
    stretches.push_back({std::clamp<std::uint64_t>(stretch.begin, start, start + file.size) - start,
                         std::clamp<std::uint64_t>(stretch.end, start, start + file.size) - start});
    start += file.size;
  }
  return stretches;
}

/// Returns what tells these files, read with these options, from others in a cache.
std::string cache_key(const std::vector<DataFile>& files, const TextOptions& options) {
  Writer key;
  key.put(options.separator.value_or(0)).put(options.header ? int{*options.header} : -1).put_array(options.format);
  key.put_array(options.encoding)
      .put(options.decimal.value_or(0))
      .put(options.skip_lines.value_or(-1))
      .put(options.skip_bad_rows)
      .put_texts(options.names);
  for (const DataFile& file : files)
    key.put_array(file.is_remote() ? file.name : fs::absolute(file.place.root).string());
  return key.take();
}

/// Returns the checksum of the files' sizes, and of all bytes of those of which some are `wanted`.
std::uint64_t checksum_of_files(const std::vector<DataFile>& files, const std::vector<Range>& wanted,
                                const Context& context) {
  Checksum checksum;
  CancellationToken cancellation(context);
  std::string piece(1U << 20U, '\0');
  for (std::size_t i = 0; i < files.size(); ++i) {
    checksum.add(Writer().put(files[i].size).bytes());
    if (wanted[i].size() == 0) continue;
    const std::unique_ptr<ByteSource> bytes = ByteSource::open(files[i], true, cancellation);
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

/// Hands out the pieces of several files in order, and opens each file when it is reached.
class FileFeed final : public Feed {
 public:
  FileFeed(const std::vector<DataFile>& files, const TextOptions& options, const ReadPlan& plan, UnknownNames& unknown,
           const Context& context)
      : files_(files),
        wanted_(stretches_of(files, plan)),
        hints_{options, plan.schema.names(), &plan, plan.schema.revision, &unknown},
        cancellation_(context) {
    for (const Range& bytes : wanted_) total_ += bytes.size();
    if (has_pipe(files)) total_ = 0;
  }

  bool next(std::unique_ptr<Piece>& piece) override {
    for (; index_ < files_.size(); done_ += wanted_[index_++].size(), reader_.reset()) {
      if (wanted_[index_].size() == 0) continue;
      if (!reader_) {
        reader_ = FileReader::open(files_[index_], hints_, cancellation_);
        reader_->begin(wanted_[index_], notices);
        if (const DataFile& file = files_[index_]; !file.warning.empty())
          notices.add(Severity::kWarning, file.name, file.warning);
      }
      if (reader_->next(piece)) return true;
    }
    return false;
  }

  double fraction() const override {
    if (total_ == 0 || !reader_) return total_ == 0 ? 0 : 1;
    const Range wanted = wanted_[index_];
    return static_cast<double>(done_ + std::clamp<std::uint64_t>(reader_->position(), wanted.begin, wanted.end) -
                               wanted.begin) /
           static_cast<double>(total_);
  }

  void wait() override { cancellation_.poll(); }
  void abandon() override { cancellation_.abandon(); }

 private:
  const std::vector<DataFile>& files_;
  std::vector<Range> wanted_;
  FormatHints hints_;
  CancellationToken cancellation_;
  std::size_t index_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  std::unique_ptr<FileReader> reader_;
};

/// Chooses the files to sample, evenly spaced in the order of their names.
std::vector<const DataFile*> files_to_sample(const std::vector<DataFile>& files) {
  constexpr std::size_t kMost = 16;
  std::vector<const DataFile*> all;
  for (const DataFile& file : files) {
    if (file.size > 0 && !file.pipe) all.push_back(&file);
  }
  std::sort(all.begin(), all.end(), [](const DataFile* a, const DataFile* b) { return a->name < b->name; });
  std::vector<const DataFile*> chosen(std::min(all.size(), kMost));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = all[i * all.size() / chosen.size()];
  return chosen;
}

/// A partition that is the same for all files tells nothing, and may be no more than a folder's name.
void ignore_constant_partitions(const std::vector<DataFile>& files, const DataFile& first, Sample& sample) {
  for (std::size_t column = sample.names.size() - sample.partitions; column < sample.names.size(); ++column) {
    const auto own = *std::find_if(first.partitions.begin(), first.partitions.end(),
                                   [&](const auto& partition) { return partition.first == sample.names[column]; });
    const auto has_it = [&](const DataFile& file) {
      return std::ranges::find(file.partitions, own) != file.partitions.end();
    };
    if (std::all_of(files.begin(), files.end(), has_it)) sample.known_roles[column] = Role::kIgnored;
  }
}

bool includes(const std::vector<DataFile>& files, const fs::path& path) {
  std::error_code ignored;
  return std::ranges::any_of(
      files, [&](const DataFile& file) { return !file.pipe && fs::equivalent(file.place.root, path, ignored); });
}

[[noreturn]] void throw_is_input(const fs::path& path) {
  throw InputError(format_message("{--out}: {} is one of the files to read. Choose another name.", shown(path)));
}

}  // namespace

void check(const TextOptions& options) {
  check_values(&TrainOptions::text, options);
  if (options.separator && std::string_view("\"\n\r").find(*options.separator) != std::string_view::npos)
    throw InputError(format_message("{--separator} cannot be a quote or a line break."));
  std::set<std::string_view> names;
  for (const std::string& name : options.names) {
    require(!name.empty() && is_utf8(name), format_message("each of {--names}"), "UTF-8 text that is not empty",
            in_quotes(name));
    if (!names.insert(name).second) throw InputError(format_message("{--names} has {} twice.", in_quotes(name)));
  }
  if (!options.encoding.empty()) const TextDecoder known(options.encoding);
  require(options.pipe_timeout > 0, "--timeout", "above 0", options.pipe_timeout);
}

FileSource::FileSource(const std::vector<std::string>& data, const TextOptions& options,
                       std::function<bool()> cancelled)
    : options_(options), waiting_{.cancelled = std::move(cancelled)} {
  check(options);
  files_ = find_files(data, options.pipe_timeout);
  skips_bad_rows = options.skip_bad_rows;
  rereading = has_pipe(files_) ? Rereading::kImpossible : Rereading::kFree;
  std::vector<std::string> names(data.size());
  std::transform(data.begin(), data.end(), names.begin(),
                 [](const std::string& name) { return name == "-" ? "standard input" : without_secrets(name); });
  name_ = listed(names);
}

FileSource::FileSource(std::string name, std::vector<DataFile> files, const TextOptions& options)
    : name_(std::move(name)), options_(options), files_(std::move(files)) {
  skips_bad_rows = options.skip_bad_rows;
  rereading = Rereading::kFree;
}

std::uint64_t FileSource::extent() const {
  std::uint64_t extent = 0;
  for (const DataFile& file : files_) extent = 31 * extent + file.size;
  return extent;
}

Sample FileSource::sample(int revision, const std::vector<std::string>& expected_names) const {
  CancellationToken cancellation(waiting_);
  for (const DataFile& first : files_) {
    std::optional<Sample> sample =
        FileReader::open(first, {options_, expected_names, nullptr, revision}, cancellation)->sample();
    if (!sample) continue;
    const std::vector<const DataFile*> chosen = files_to_sample(files_);
    const bool has_room = !sample->is_large();
    std::vector<std::vector<std::string>> own;
    if (has_room && !first.pipe && std::find(chosen.begin(), chosen.end(), &first) == chosen.end()) {
      own = std::exchange(sample->cells, std::vector<std::vector<std::string>>(sample->names.size()));
      sample->originals.clear();
    }
    for (const DataFile* file : chosen) {
      if (file == &first || sample->is_large()) continue;
      const FormatHints hints{options_, sample->named ? sample->names : expected_names, nullptr, revision};
      std::optional<Sample> other = FileReader::open(*file, hints, cancellation)->sample();
      if (!other) continue;
      // The first revision took all columns from the first file.
      if (revision == kFirstRevision) other->is_keyed = false;
      sample->extend(*other, SIZE_MAX);
    }
    if (sample->rows() == 0) sample->cells = std::move(own);
    ignore_constant_partitions(files_, first, *sample);
    return std::move(*sample);
  }
  throw_empty(*this);
}

std::uint64_t FileSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  if (has_pipe(files_) && plan.parts > 1)
    throw InputError(name_ + ": several hosts cannot share a pipe. Save the data to a file first.");
  if (options_.cache.empty() || has_pipe(files_) || !RowCache::serves(plan)) return parse(plan, consumers, context);
  const auto checksum = [&](const Context& own) { return checksum_of_files(files_, stretches_of(files_, plan), own); };
  const RowCache cache(*this, {cache_key(files_, options_), checksum}, options_, plan);
  return cache.read(consumers, context,
                    [&](const ReadPlan& own, const ConsumerFactory& copying, const Context& noting) {
                      return parse(own, copying, noting);
                    });
}

std::uint64_t FileSource::parse(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  UnknownNames unknown;
  FileFeed feed(files_, options_, plan, unknown, context);
  const std::uint64_t rows = read_feed(*this, feed, plan, consumers, context);
  check_remote_sizes(files_);
  for (const Message& warning : unknown.warnings(name_)) warn(context, warning);
  return rows;
}

void FileSource::refuse_as_output(const fs::path& path) const {
  if (includes(files_, path)) throw_is_input(path);
}

bool is_among_inputs(std::vector<std::string> data, const fs::path& path) {
  std::erase_if(data, [](const std::string& place) {
    std::error_code ignored;
    return place == "-" || is_url(place) || fs::is_other(place, ignored);
  });
  return !data.empty() && includes(find_files(data, 1), path);
}

void refuse_as_output(const std::vector<std::string>& data, const fs::path& path) {
  if (is_among_inputs(data, path)) throw_is_input(path);
}

}  // namespace shoal
