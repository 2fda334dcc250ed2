#include "strategy/served_table.h"

namespace shoal {

ServedTable::ServedTable(const ServedPart::Setup& setup, const TableShape& shape, bool looks_ahead)
    : part_(setup),
      rows_(setup.client, setup.store, shape),
      meter_(setup.meter),
      width_(shape.width),
      looks_ahead_(looks_ahead) {}

ServedPart::Tickets ServedTable::request(Operation operation, const Lookup& lookup, std::uint64_t least_clock) {
  return part_.request(operation, least_clock,
                       [&](std::size_t server, Writer& request) { request.put_array(lookup.keys_of(server)); });
}

const Lookup& ServedTable::pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) {
  if (step.is_retry) part_.receive(asked_);
  if (asked_.empty()) {
    now_.set_keys(keys, shards());
    asked_ = request(Operation::kPull, now_, part_.least_clock(step.steps_taken));
  } else {
    std::swap(now_, next_);
  }
  float* weights = now_.make_room(width_);
  part_.note_read(step, part_.receive(asked_, [&](std::size_t server, Reader& reply) {
    const Range slots = now_.slots_of(server);
    std::ranges::copy(reply.array<float>(slots.size() * width_), weights + slots.begin * width_);
  }));
  part_.receive(refreshed_, [&](std::size_t server, Reader& reply) {
    read_places(reply, now_.slots_of(server), width_,
                [&](std::size_t slot, const float* row) { std::copy_n(row, width_, weights + slot * width_); });
  });
  return now_;
}

void ServedTable::look_ahead(std::span<const std::uint64_t> keys, const ReplicaStep& step) {
  // Early reads double a free worker's staleness, which a run's first, long steps do not bear.
  constexpr std::uint64_t kEarlySteps = 200;
  if (!looks_ahead_ || (part_.consistency() == Consistency::kAsync && part_.last_clock() < kEarlySteps)) return;
  next_.set_keys(keys, shards());
  asked_ = part_.consistency() == Consistency::kSync
               ? request(Operation::kPullEarly, next_, step.steps_taken)
               : request(Operation::kPull, next_, part_.least_clock(step.steps_taken + 1));
}

std::span<float> ServedTable::fresh_gradients(const Lookup& lookup) {
  graded_ = &lookup;
  gradients_.resize(lookup.keys().size() * width_);
  std::fill(gradients_.begin(), gradients_.end(), 0.0F);
  return gradients_;
}

void ServedTable::post(const ReplicaStep& step) {
  part_.push(step, rate_factor, [&](std::size_t server, Writer& request) {
    const Range slots = graded_->slots_of(server);
    request.put_array(graded_->keys_of(server))
        .put_array(std::span(gradients_).subspan(slots.begin * width_, slots.size() * width_));
    meter_.ids += slots.size();
  });
  rows_.await_clock(part_.least_clock(step.steps_taken + 1));
  if (part_.consistency() == Consistency::kSync && !asked_.empty())
    refreshed_ = part_.request(Operation::kRefresh, step.steps_taken + 1);
}

void ServedTable::catch_up(std::uint64_t steps) {
  part_.receive(asked_);
  part_.receive(refreshed_);
  now_.set_keys({}, shards());
  asked_ = request(Operation::kPull, now_, steps);
  part_.receive(asked_);
}

}  // namespace shoal
