#include "strategy/remote_layers.h"

#include <algorithm>
#include <iterator>

#include "kernels/elementwise.h"
#include "server/store.h"

namespace shoal {

RemoteLayers::RemoteLayers(const RemoteStore::Setup& setup, std::size_t size, std::size_t threads)
    : store_(setup), weights_(size), asked_(store_.request(Operation::kPull, 0)), clocks_(store_.servers()) {
  std::fill(weights_.begin(), weights_.end(), 0.0F);
  while (gradients_.size() < threads) gradients_.emplace_back(size);
}

void RemoteLayers::pull(const ReplicaStep& step) {
  receive();
  store_.note_read(step, clocks_);
}

void RemoteLayers::receive() {
  if (asked_.empty()) return;
  clocks_ = store_.receive(asked_, [&](std::size_t server, Reader& reply) {
    const Range slice = layers_on(server, store_.servers(), weights_.size());
    std::ranges::copy(reply.array<float>(slice.size()), weights_.data() + slice.begin);
  });
}

std::vector<float> RemoteLayers::average() {
  std::vector<float> all;
  RemoteStore::Tickets tickets = store_.request(Operation::kFind, least_clock_);
  store_.receive(tickets, [&](std::size_t server, Reader& reply) {
    const Range slice = layers_on(server, store_.servers(), weights_.size());
    std::ranges::copy(reply.array<float>(slice.size()), std::back_inserter(all));
  });
  return all;
}

void RemoteLayers::post(const ReplicaStep& step) {
  std::vector<const float*> terms(gradients_.size());
  for (std::size_t thread = 0; thread < terms.size(); ++thread) terms[thread] = gradients_[thread].data();
  store_.push(step, rate_factor, [&](std::size_t server, Writer& request) {
    const Range slice = layers_on(server, store_.servers(), weights_.size());
    request.make_array<std::uint64_t>(0);
    kernels::sum(terms, slice.begin, request.make_array<float>(slice.size()));
  });
  least_clock_ = store_.least_clock(step.steps_taken + 1);
  asked_ = store_.request(Operation::kPull, least_clock_);
}

void RemoteLayers::catch_up(std::uint64_t steps) {
  receive();
  if (store_.consistency() == Consistency::kSync) return;
  asked_ = store_.request(Operation::kPull, steps);
  receive();
}

std::vector<float> read_averaged_layers(Client& client, std::uint32_t store) {
  std::vector<float> weights;
  for (std::size_t server = 0; server < client.servers(); ++server) {
    client.begin(Operation::kFind, store);
    const std::span<const float> slice = client.await(server, client.send(server)).items.array<float>();
    weights.insert(weights.end(), slice.begin(), slice.end());
  }
  return weights;
}

}  // namespace shoal
