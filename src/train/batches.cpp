#include "train/batches.h"

#include <fmt/format.h>

#include <deque>
#include <numeric>

namespace shoal {
namespace {

/// Asks for the blocks that become due during a batch or, if it `is_first`, for all that are.
void read_ahead(const OwnRows& own, const RowShard& share, const EpochOrder& order, Range batch, bool is_first) {
  if (!own.rows.is_on_disk()) return;
  const std::uint64_t first =
      is_first ? order.first_block(batch.begin) : order.blocks_due(batch.begin - 1, own.blocks_ahead);
  for (std::uint64_t block = first; block < order.blocks_due(batch.end - 1, own.blocks_ahead); ++block) {
    const Range rows = order.rows_of_block(block);
    own.rows.read_ahead({share.count_before(rows.begin), share.count_before(rows.end)});
  }
}

class DividedBatches final : public Batches {
 public:
  DividedBatches(const OwnRows& own, const LoopOptions& options, const Segment& segment, std::size_t replica,
                 std::size_t replicas)
      : own_(own),
        order_(own.total, options.shuffle, options.seed, segment.epoch),
        batch_size_(static_cast<std::size_t>(options.batch_size)),
        segment_(segment),
        replica_(replica),
        replicas_(replicas) {}

  bool next(Slice& slice) override {
    if (done_ == segment_.batches) return false;
    if (planned_.empty()) plan(slice.rows);
    auto& [places, first] = planned_.front();
    if (own_.rows.is_on_disk()) {
      slice.rows.reshape(gathered_, places.size());
      for (std::size_t row = 0; row < places.size(); ++row) slice.rows.copy_row(row, gathered_, first + row);
    }
    slice.places = std::move(places);
    planned_.pop_front();
    slice.batch_rows = positions_of(done_).size();
    slice.steps_taken = segment_.steps_taken + done_++;
    return true;
  }

 private:
  struct Planned {
    std::vector<std::uint32_t> places;
    std::size_t first;  ///< Among the rows that were gathered.
  };

  Range positions_of(std::uint64_t batch) const {
    return batch_positions(own_.total, batch_size_, segment_.first_batch + batch);
  }

  /// Gathers the replica's rows of the next batch into `rows` or, from disk, those of several into `gathered_`.
  void plan(Rows& rows) {
    constexpr std::size_t kMostBatches = 4096;
    indices_.clear();
    do {
      const std::uint64_t batch = done_ + planned_.size();
      if (replica_ == 0) read_ahead(own_, own_.share, order_, positions_of(batch), batch == 0);
      add_batch(positions_of(batch));
    } while (done_ + planned_.size() < segment_.batches && planned_.size() < kMostBatches &&
             indices_.size() < own_.rows.rows_to_gather(replicas_));
    own_.rows.gather(indices_, own_.rows.is_on_disk() ? gathered_ : rows);
  }

  void add_batch(Range batch) {
    auto& [places, first] = planned_.emplace_back(Planned{{}, indices_.size()});
    if (own_.share.is_all()) {
      const Range mine = share(batch, replica_, replicas_);
      indices_.resize(first + mine.size());
      std::iota(indices_.end() - static_cast<std::ptrdiff_t>(mine.size()), indices_.end(), mine.begin);
    } else {
      const std::span<const std::uint64_t> held = held_of(batch);
      const Range mine = share({0, held.size()}, replica_, replicas_);
      indices_.insert(indices_.end(), held.data() + mine.begin, held.data() + mine.end);
    }
    const std::span<std::uint64_t> added = std::span(indices_).subspan(first);
    places.reserve(added.size());
    for (const std::uint64_t position : added) places.push_back(static_cast<std::uint32_t>(position - batch.begin));
    order_.to_rows(added);
    if (own_.share.is_all()) return;
    for (std::uint64_t& row : added) row = own_.share.count_before(row);
  }

  /// The positions of a batch whose rows this host holds. Batches come in their order.
  std::span<const std::uint64_t> held_of(Range batch) {
    while (held_until_ < batch.end) {
      const Range window = order_.window_of(std::max(held_until_, batch.begin));
      held_.erase(held_.begin(), std::ranges::lower_bound(held_, batch.begin));
      const std::vector<std::uint64_t> more = order_.positions_held(window, own_.share);
      held_.insert(held_.end(), more.begin(), more.end());
      held_until_ = window.end;
    }
    return {std::ranges::lower_bound(held_, batch.begin), std::ranges::lower_bound(held_, batch.end)};
  }

  OwnRows own_;
  EpochOrder order_;
  std::size_t batch_size_;
  Segment segment_;
  std::size_t replica_;
  std::size_t replicas_;
  std::uint64_t done_ = 0;
  std::deque<Planned> planned_;
  std::vector<std::uint64_t> indices_;
  std::vector<std::uint64_t> held_;
  std::uint64_t held_until_ = 0;
  Rows gathered_;
};

}  // namespace

std::unique_ptr<Batches> divided_batches(const OwnRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t replica, std::size_t replicas) {
  return std::make_unique<DividedBatches>(own, options, segment, replica, replicas);
}

class BatchPool::Claims final : public Batches {
 public:
  Claims(const BatchPool& pool, const Segment& segment, Client* client)
      : pool_(pool), segment_(segment), client_(client) {}

  bool next(Slice& slice) override {
    if (!pool_.claim(segment_, slice) && !fetch(slice)) return false;
    slice.batch_rows = slice.rows.size();
    slice.places.resize(slice.batch_rows);
    std::iota(slice.places.begin(), slice.places.end(), 0);
    return true;
  }

 private:
  bool fetch(Slice& slice) {
    const Hosts& hosts = pool_.group_.hosts();
    for (; emptied_ + 1 < hosts.count(); ++emptied_) {
      const std::size_t host = (hosts.self() + emptied_ + 1) % hosts.count();
      client_->begin(Operation::kPull, 0).put(segment_);
      Reader items = client_->await(host, client_->send(host)).items;
      if (items.rest().empty()) continue;
      slice.steps_taken = items.get<std::uint64_t>();
      slice.rows.reshape(pool_.own_.rows.shape(), 0);
      slice.rows.append(items);
      return true;
    }
    return false;
  }

  const BatchPool& pool_;
  Segment segment_;
  Client* client_;
  std::size_t emptied_ = 0;  ///< Other hosts that have no batch left.
};

BatchPool::BatchPool(const ReplicaGroup& group, const NetworkAccess& access, const OwnRows& own,
                     const LoopOptions& options)
    : group_(group), own_(own), options_(options), shared_(group.arena().make<Shared>()) {
  const Hosts& hosts = group.hosts();
  if (hosts.count() == 1) return;
  std::vector<std::size_t> shard_hosts(hosts.count());
  std::iota(shard_hosts.begin(), shard_hosts.end(), 0);
  std::vector<std::string> names(hosts.count());
  for (const std::size_t host : shard_hosts) names[host] = fmt::format("a batch from rank {}", hosts.leader_of(host));
  batch_servers_.emplace(group, names, shard_hosts, access);
  group.add({.run = [this](const auto& /*heartbeat*/) { serve_batches(); }});
}

void BatchPool::open(const Segment& segment) const {
  const auto size = static_cast<std::uint64_t>(options_.batch_size);
  shared_.next = own_.share.count_before(segment.first_batch * size) / size;
  shared_.end = own_.share.count_before((segment.first_batch + segment.batches) * size) / size;
  shared_.segment = segment.steps_taken;
}

bool BatchPool::claim(const Segment& segment, Slice& slice) const {
  if (shared_.segment != segment.steps_taken) return false;
  const std::uint64_t batch = shared_.next++;
  if (batch >= shared_.end) return false;
  const auto size = static_cast<std::size_t>(options_.batch_size);
  std::vector<std::uint64_t> indices;
  const EpochOrder order(own_.rows.size(), options_.shuffle, options_.seed + group_.hosts().self(), segment.epoch);
  const Range positions = batch_positions(own_.rows.size(), size, batch);
  read_ahead(own_, {}, order, positions, batch == own_.share.count_before(segment.first_batch * size) / size);
  order.gather(own_.rows, positions, indices, slice.rows);
  slice.steps_taken = segment.steps_taken + own_.share.row_at(batch * size) / size - segment.first_batch;
  return true;
}

void BatchPool::serve_batches() const {
  ServerSocket socket = batch_servers_->open(group_.hosts().self());
  ServerSocket::Message message;
  Slice slice;
  Writer reply;
  while (!group_.aborted()) {
    if (!socket.receive(message, ReplicaGroup::kPollSeconds)) continue;
    try {
      Reader items(message.body);
      reply.clear().put(Reply{.ticket = items.get<Request>().ticket});
      if (claim(items.get<Segment>(), slice)) slice.rows.write(reply.put(slice.steps_taken));
      socket.send(message.sender, reply.bytes());
    } catch (const MalformedMessage&) {
      // No member sent it, so none waits for a reply.
    }
  }
}

std::unique_ptr<Client> BatchPool::client_for(std::size_t replica) const {
  return batch_servers_ ? batch_servers_->client_for_replica(replica) : nullptr;
}

std::unique_ptr<Batches> BatchPool::batches(const Segment& segment, Client* client) const {
  return std::make_unique<Claims>(*this, segment, client);
}

}  // namespace shoal
