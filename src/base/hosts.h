#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "base/wire.h"

namespace shoal {

/// Describes which workers run on which host, and provides the collectives between the hosts' supervisors. This base
/// class is a run on one host, and a subclass adds the network.
///
/// Workers are numbered host by host. Messages name a worker by its rank, which a launcher may have given in another
/// order. The supervisors of all hosts make the same collective calls in the same order.
class Hosts {
 public:
  explicit Hosts(std::size_t workers = 1) : starts_{0, workers} {
    for (std::size_t worker = 0; worker < workers; ++worker) ranks_.push_back(static_cast<int>(worker));
  }
  virtual ~Hosts() = default;

  std::size_t count() const { return starts_.size() - 1; }
  std::size_t self() const { return self_; }
  std::size_t workers() const { return starts_.back(); }
  Range workers_on(std::size_t host) const { return {starts_[host], starts_[host + 1]}; }
  Range own_workers() const { return workers_on(self_); }
  std::size_t host_of(std::size_t worker) const {
    return static_cast<std::size_t>(std::upper_bound(starts_.begin(), starts_.end(), worker) - starts_.begin()) - 1;
  }
  int rank_of(std::size_t worker) const { return ranks_[worker]; }
  const std::vector<int>& ranks() const { return ranks_; }
  /// Returns the rank whose process supervises a host.
  int leader_of(std::size_t host) const { return ranks_[starts_[host]]; }

  /// Sends a message to each host, this one included, and returns those that they sent here.
  virtual std::vector<std::string> all_to_all(const std::vector<std::string_view>& outgoing) const {
    return {std::string(outgoing[0])};
  }
  std::vector<std::string> all_gather(std::string_view message) const {
    return all_to_all(std::vector(count(), message));
  }
  /// Does one round of an exchange in which a host that has nothing more sends empty messages, until all do. It passes
  /// the other messages to `use`, and returns whether there were any.
  template <typename Use>
  bool exchange_round(const std::vector<std::string_view>& outgoing, const Use& use) const {
    bool goes_on = false;
    for (const std::string& message : all_to_all(outgoing)) {
      if (message.empty()) continue;
      goes_on = true;
      use(Reader(message));
    }
    return goes_on;
  }
  /// Sends a message to the first host, which alone gets the messages of all.
  std::vector<std::string> gather(std::string_view message) const {
    std::vector<std::string_view> outgoing(count());
    outgoing[0] = message;
    return all_to_all(outgoing);
  }
  /// Adds up lists of the same length, in the order of the hosts.
  template <Plain T>
  std::vector<T> sum(const std::vector<T>& own) const {
    std::vector<T> total(own.size());
    for (const std::string& theirs : all_gather(Writer().put_array(own).bytes()))
      std::transform(total.begin(), total.end(), Reader(theirs).array<T>(own.size()).begin(), total.begin(),
                     std::plus());
    return total;
  }
  template <Plain T>
  T sum(T own) const {
    return sum(std::vector{own})[0];
  }
  /// Returns whether `holds` is true on any host.
  bool any(bool holds) const { return count() > 1 ? sum(holds ? 1 : 0) > 0 : holds; }

  /// Returns the lists of all hosts, concatenated in the order of the hosts.
  template <Plain T>
  std::vector<T> join(const std::vector<T>& own) const {
    std::vector<T> all;
    for (const std::string& message : all_gather(Writer().put_array(own).bytes())) {
      const std::span<const T> theirs = Reader(message).array<T>();
      all.insert(all.end(), theirs.begin(), theirs.end());
    }
    return all;
  }

  /// Returns the first host's message on every host.
  std::string broadcast(std::string_view message) const { return std::move(all_gather(self_ == 0 ? message : "")[0]); }

 protected:
  /// Sets the layout. `ranks` lists the ranks on each host, and `self` is the number of this host.
  void arrange(const std::vector<std::vector<int>>& ranks, std::size_t self) {
    self_ = self;
    starts_ = {0};
    ranks_.clear();
    for (const std::vector<int>& host : ranks) {
      ranks_.insert(ranks_.end(), host.begin(), host.end());
      starts_.push_back(ranks_.size());
    }
  }

 private:
  std::size_t self_ = 0;
  std::vector<std::size_t> starts_;
  std::vector<int> ranks_;
};

}  // namespace shoal
