#include "train/batches.h"

#include <fmt/format.h>

#include <numeric>

namespace shoal {
namespace {

class DividedBatches final : public Batches {
 public:
  DividedBatches(const OwnRows& own, const LoopOptions& options, const Segment& segment, std::size_t lane,
                 std::size_t lanes)
      : own_(own),
        order_(own.total, options.shuffle, options.seed, segment.epoch),
        batch_size_(static_cast<std::size_t>(options.batch_size)),
        segment_(segment),
        lane_(lane),
        lanes_(lanes) {}

  bool next(Slice& slice) override {
    if (done_ == segment_.batches) return false;
    const Range batch = batch_positions(own_.total, batch_size_, segment_.first_batch + done_);
    slice.batch_rows = batch.size();
    slice.steps_taken = segment_.steps_taken + done_++;

    // A host that holds all rows need look only at the lane's own positions.
    const bool holds_all = own_.share.is_all();
    const Range positions = holds_all ? share(batch, lane_, lanes_) : batch;
    indices_.clear();
    slice.places.clear();
    for (std::size_t position = positions.begin; position < positions.end; ++position) {
      const std::uint64_t row = order_[position];
      if (!holds_all && !own_.share.holds(row)) continue;
      indices_.push_back(holds_all ? row : own_.share.count_before(row));
      slice.places.push_back(static_cast<std::uint32_t>(position - batch.begin));
    }
    const Range mine = holds_all ? Range{0, indices_.size()} : share({0, indices_.size()}, lane_, lanes_);
    slice.places.resize(mine.end);
    slice.places.erase(slice.places.begin(), slice.places.begin() + static_cast<std::ptrdiff_t>(mine.begin));
    slice.rows.gather(own_.rows, std::span(indices_).subspan(mine.begin, mine.size()));
    return true;
  }

 private:
  OwnRows own_;
  EpochOrder order_;
  std::size_t batch_size_;
  Segment segment_;
  std::size_t lane_;
  std::size_t lanes_;
  std::uint64_t done_ = 0;
  std::vector<std::uint64_t> indices_;
};

}  // namespace

std::unique_ptr<Batches> divided_batches(const OwnRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t lane, std::size_t lanes) {
  return std::make_unique<DividedBatches>(own, options, segment, lane, lanes);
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
      slice.rows = Rows(pool_.own_.rows.dense_width, pool_.own_.rows.key_width);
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

BatchPool::BatchPool(const Group& group, const Access& access, const OwnRows& own, const LoopOptions& options)
    : group_(group), own_(own), options_(options), shared_(group.arena().make<Shared>()) {
  const Hosts& hosts = group.hosts();
  if (hosts.count() == 1) return;
  std::vector<std::size_t> homes(hosts.count());
  std::iota(homes.begin(), homes.end(), 0);
  std::vector<std::string> names(hosts.count());
  for (const std::size_t host : homes) names[host] = fmt::format("a batch from rank {}", hosts.leader_of(host));
  lenders_.emplace(group, names, homes, access);
  group.add({.run = [this](const auto& /*beat*/) { lend(); }});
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
  EpochOrder(own_.rows.size(), options_.shuffle, options_.seed + group_.hosts().self(), segment.epoch)
      .gather(own_.rows, batch_positions(own_.rows.size(), size, batch), indices, slice.rows);
  slice.steps_taken = segment.steps_taken + own_.share.row_at(batch * size) / size - segment.first_batch;
  return true;
}

void BatchPool::lend() const {
  ServerSocket socket = lenders_->open(group_.hosts().self());
  ServerSocket::Message message;
  Slice slice;
  Writer reply;
  while (!group_.aborted()) {
    if (!socket.receive(message, Group::kNapSeconds)) continue;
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

std::unique_ptr<Client> BatchPool::client_for(std::size_t lane) const {
  return lenders_ ? lenders_->client_for_lane(lane) : nullptr;
}

std::unique_ptr<Batches> BatchPool::batches(const Segment& segment, Client* client) const {
  return std::make_unique<Claims>(*this, segment, client);
}

}  // namespace shoal
