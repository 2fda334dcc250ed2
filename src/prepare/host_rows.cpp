#include "prepare/host_rows.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/wire.h"

namespace shoal {
namespace {

std::uint64_t fingerprint(const Source& source, const Schema& schema) {
  Writer facts;
  facts.put(source.extent());
  for (const Column& column : schema.columns) facts.put_array(column.name).put(column.role);
  for (const std::vector<std::string>& cells : source.sample(kRevision, schema.names()).cells) {
    for (const std::string& cell : cells) facts.put_array(cell);
  }
  return hash_bytes(facts.bytes());
}

void check_same_data(const Source& source, const Schema& schema, const Hosts& hosts) {
  const std::vector<std::string> seen = hosts.all_gather(Writer().put(fingerprint(source, schema)).bytes());
  if (seen[hosts.self()] == seen[0]) return;
  throw InputError(fmt::format(
      "{}: this is not the data that rank 0 has, or its columns have other roles. Give every rank all of the same "
      "data: each host reads only its share.",
      source.name()));
}

/// The rows that this host has read, before it learns from the others where they lie in the whole.
struct Part {
  RowStore rows;
  RowStore tags;
  std::uint64_t skipped = 0;
};

/// Appends each block of a read to a row store, and its labels and tags to another if there is one.
class StoringConsumer final : public BlockConsumer {
 public:
  StoringConsumer(RowAppender& rows, RowStore* tags) : rows_(rows), tags_(tags) {}

  void deliver(const Rows& block) override {
    first_ = rows_.reserve(block.size());
    if (tags_ != nullptr) tags_->append(block);
  }
  void follow_up(const Rows& block) override { rows_.write(first_, block); }

 private:
  RowAppender& rows_;
  RowStore* tags_;
  std::size_t first_ = 0;
};

Part read_part(const Source& source, ReadPlan plan, const PassContext& passes, bool wants_tags) {
  RowShape shape = plan.shape();
  const RowShape tags{.tagged = std::exchange(shape.tagged, false), .label_width = shape.label_width};
  Part part{RowStore(shape, passes.limits), RowStore(tags, passes.limits)};
  plan.skipped = &part.skipped;
  RowAppender appender(part.rows);
  const auto storer = [&] {
    return std::make_unique<StoringConsumer>(appender, wants_tags || plan.tag ? &part.tags : nullptr);
  };
  source.read(plan, storer, passes.context);
  return part;
}

/// Reads this host's part by seeking to it. Returns nothing if any host met a fault.
std::optional<Part> try_seeking(const Source& source, ReadPlan plan, const PassContext& passes, bool wants_tags) {
  plan.seeks = true;
  std::optional<Part> part;
  try {
    part = read_part(source, plan, passes, wants_tags);
  } catch (const InputError&) {
    // Reading from the start will give the fault its line, if it is one at all.
  }
  if (passes.hosts.any(!part)) part.reset();
  return part;
}

}  // namespace

HostRows::HostRows(RowStore own_rows, const Hosts& hosts) : rows(std::move(own_rows)) {
  const std::vector<std::size_t> sizes = hosts.join(std::vector{rows.size()});
  for (std::size_t host = 0; host < sizes.size(); ++host) {
    if (host == hosts.self()) first = total;
    total += sizes[host];
  }
}

ReadResult read_host_rows(const Source& source, ReadPlan plan, const PassContext& passes, bool wants_tags) {
  const Hosts& hosts = passes.hosts;
  plan.part = hosts.self();
  plan.parts = hosts.count();
  std::optional<Part> part;
  if (plan.parts > 1) check_same_data(source, plan.schema, hosts);
  // Rows that are skipped are named by their lines.
  if (plan.parts > 1 && !source.skips_bad_rows) part = try_seeking(source, plan, passes, wants_tags);
  if (!part) part = read_part(source, plan, passes, wants_tags);
  ReadResult read{HostRows(std::move(part->rows), hosts), std::move(part->tags), hosts.sum(part->skipped)};
  if (read.host_rows.total == 0) throw_empty(source);
  return read;
}

void send_rows(RowStore rows, const RowRouting& routing, const PassContext& passes) {
  const Hosts& hosts = passes.hosts;
  const std::size_t step = std::ranges::min(hosts.join(std::vector{rows.piece_rows()}));
  const std::size_t most = std::ranges::max(hosts.join(std::vector{rows.size()}));
  Rows piece;
  for (std::size_t at = 0; at < most; at += step) {
    throw_if_cancelled(passes.context);
    const Range range{std::min(at, rows.size()), std::min(at + step, rows.size())};
    rows.read(range, piece);
    rows.discard_before(range.end);
    std::vector<Rows> picks(hosts.count());
    std::vector<std::vector<std::uint64_t>> numbers(hosts.count());
    for (Rows& pick : picks) pick.reshape(piece, 0);
    for (std::size_t row = 0; row < piece.size(); ++row) {
      const std::uint64_t number = routing.number_at(at + row);
      const std::size_t host = routing.host_of(piece, row, number);
      picks[host].append(piece, row);
      numbers[host].push_back(number);
    }
    std::vector<std::string> messages;
    for (std::size_t host = 0; host < hosts.count(); ++host) {
      Writer message;
      picks[host].write(message);
      messages.push_back(message.put_array(numbers[host]).take());
    }
    for (const std::string& message : hosts.all_to_all({messages.begin(), messages.end()})) {
      Reader items(message);
      piece.resize(0);
      piece.append(items);
      if (piece.size() > 0) routing.receive(piece, items.array<std::uint64_t>(piece.size()));
    }
  }
}

RowStore distribute_rows(HostRows host_rows, const PassContext& passes, std::uint64_t grain) {
  const Hosts& hosts = passes.hosts;
  if (hosts.count() == 1) return std::move(host_rows.rows);
  const RowShard share(hosts, hosts.self(), grain);
  RowStore own(host_rows.rows.shape(), passes.limits);
  own.resize(share.count_before(host_rows.total));
  RowRouting routing;
  routing.number_at = [first = host_rows.first](std::size_t place) { return first + place; };
  routing.host_of = [&](const Rows& /*piece*/, std::size_t /*row*/, std::uint64_t number) {
    return hosts.host_of(number / grain % hosts.workers());
  };
  routing.receive = [&](const Rows& piece, std::span<const std::uint64_t> numbers) {
    const std::uint64_t place = share.count_before(numbers[0]);
    if (place + piece.size() > own.size()) throw MalformedMessage("its rows are not this host's");
    own.write(place, piece);
  };
  send_rows(std::move(host_rows.rows), routing, passes);
  return own;
}

std::vector<KeyIndex> distinct_keys(const RowStore& rows, const std::vector<Field>& fields, const RowShard& share,
                                    const PassContext& passes) {
  /// The row of the whole data set in which a key first occurs on one host.
  struct FirstOccurrence {
    std::uint64_t row;
    std::uint64_t key;
  };
  const bool is_alone = passes.hosts.count() == 1;
  std::vector<KeyIndex> keys(fields.size());
  std::vector<std::vector<FirstOccurrence>> firsts(fields.size());
  scan_fields(rows, fields, passes, [&](std::size_t field, std::size_t place, std::uint64_t key) {
    if (keys[field].insert(key) == firsts[field].size() && !is_alone)
      firsts[field].push_back({share.row_at(place), key});
  });
  for (std::size_t field = 0; !is_alone && field < fields.size(); ++field) {
    std::vector<FirstOccurrence> all = passes.hosts.join(std::exchange(firsts[field], {}));
    std::stable_sort(all.begin(), all.end(),
                     [](const FirstOccurrence& a, const FirstOccurrence& b) { return a.row < b.row; });
    keys[field].reset(all.size());
    for (const FirstOccurrence& first : all) keys[field].insert(first.key);
  }
  return keys;
}

}  // namespace shoal
