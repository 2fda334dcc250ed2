#include "strategy/served_layers.h"

#include "kernels/elementwise.h"
#include "server/store.h"

namespace shoal {

ServedLayers::ServedLayers(const ServedPart::Setup& setup, std::size_t size, std::size_t threads)
    : part_(setup), weights_(size), asked_(part_.request(Operation::kPull, 0)), clocks_(part_.servers()) {
  std::fill(weights_.begin(), weights_.end(), 0.0F);
  while (gradients_.size() < threads) gradients_.emplace_back(size);
}

void ServedLayers::pull(const ReplicaStep& step) {
  receive();
  part_.note_read(step, clocks_);
}

void ServedLayers::receive() {
  if (asked_.empty()) return;
  clocks_ = part_.receive(asked_, [&](std::size_t server, Reader& reply) {
    const Range slice = layers_on(server, part_.servers(), weights_.size());
    std::ranges::copy(reply.array<float>(slice.size()), weights_.data() + slice.begin);
  });
}

void ServedLayers::post(const ReplicaStep& step) {
  std::vector<const float*> terms(gradients_.size());
  for (std::size_t thread = 0; thread < terms.size(); ++thread) terms[thread] = gradients_[thread].data();
  part_.push(step, rate_factor, [&](std::size_t server, Writer& request) {
    const Range slice = layers_on(server, part_.servers(), weights_.size());
    request.make_array<std::uint64_t>(0);
    kernels::sum(terms, slice.begin, request.make_array<float>(slice.size()));
  });
  asked_ = part_.request(Operation::kPull, part_.least_clock(step.steps_taken + 1));
}

void ServedLayers::catch_up(std::uint64_t steps) {
  receive();
  if (part_.consistency() == Consistency::kSync) return;
  asked_ = part_.request(Operation::kPull, steps);
  receive();
}

std::vector<float> read_layers(Client& client, std::uint32_t store) {
  std::vector<float> weights;
  for (std::size_t server = 0; server < client.servers(); ++server) {
    client.begin(Operation::kPull, store);
    const std::span<const float> slice = client.await(server, client.send(server)).items.array<float>();
    weights.insert(weights.end(), slice.begin(), slice.end());
  }
  return weights;
}

}  // namespace shoal
