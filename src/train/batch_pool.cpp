#include "train/batch_pool.h"

#include <fmt/format.h>

#include <numeric>

namespace shoal {

/// Yields the whole batches that one worker claims from a `BatchPool`: first its own host's, then other hosts'.
class BatchPool::ClaimedBatches final : public Batches {
 public:
  ClaimedBatches(const BatchPool& pool, const Segment& segment, Client* client)
      : pool_(pool), segment_(segment), client_(client) {}

  bool next(BatchSlice& slice) override {
    if (!pool_.claim(segment_, slice) && !fetch(slice)) return false;
    slice.batch_rows = slice.rows.size();
    slice.places.resize(slice.batch_rows);
    std::iota(slice.places.begin(), slice.places.end(), 0);
    return true;
  }

 private:
  bool fetch(BatchSlice& slice) {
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
  std::size_t emptied_ = 0;  ///< The number of other hosts that have no batch left.
};

BatchPool::BatchPool(const ReplicaGroup& group, const NetworkAccess& access, const LocalRows& own,
                     const LoopOptions& options)
    : group_(group), own_(own), options_(options), shared_(group.arena().make<Shared>()) {
  const Hosts& hosts = group.hosts();
  if (hosts.count() == 1) return;
  std::vector<std::size_t> all_hosts(hosts.count());
  std::iota(all_hosts.begin(), all_hosts.end(), 0);
  std::vector<std::string> names(hosts.count());
  for (const std::size_t host : all_hosts) names[host] = fmt::format("a batch from rank {}", hosts.leader_of(host));
  batch_servers_.emplace(group, names, all_hosts, access);
  group.add({.run = [this](const auto& /*heartbeat*/) { serve_batches(); }});
}

void BatchPool::open(const Segment& segment) const {
  const auto size = own_.units_per_batch(options_);
  shared_.next = own_.share.count_before(segment.first_batch * size) / size;
  shared_.end = own_.share.count_before((segment.first_batch + segment.batches) * size) / size;
  shared_.segment = segment.steps_taken;
}

bool BatchPool::claim(const Segment& segment, BatchSlice& slice) const {
  if (shared_.segment != segment.steps_taken) return false;
  const std::uint64_t batch = shared_.next++;
  if (batch >= shared_.end) return false;
  const auto size = own_.units_per_batch(options_);
  const std::uint64_t units = own_.share.count_before(own_.total);
  const EpochOrder order(units, options_.shuffle, options_.seed + group_.hosts().self(), segment.epoch);
  const Range positions = batch_positions(units, size, batch);
  read_ahead(own_, {}, order, positions, batch == own_.share.count_before(segment.first_batch * size) / size);
  own_.gather(order, positions, slice.rows);
  slice.steps_taken = segment.steps_taken + own_.share.row_at(batch * size) / size - segment.first_batch;
  return true;
}

void BatchPool::serve_batches() const {
  ServerSocket socket = batch_servers_->open(group_.hosts().self());
  ServerSocket::Message message;
  BatchSlice slice;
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
  return std::make_unique<ClaimedBatches>(*this, segment, client);
}

}  // namespace shoal
