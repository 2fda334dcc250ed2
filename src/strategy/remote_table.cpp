#include "strategy/remote_table.h"

namespace shoal {

RemoteTable::RemoteTable(const RemoteStore::Setup& setup, const TableShape& shape, bool looks_ahead)
    : store_(setup),
      rows_(setup.client, setup.store, shape),
      meter_(setup.meter),
      width_(shape.width),
      looks_ahead_(looks_ahead) {}

RemoteStore::Tickets RemoteTable::request(Operation operation, const Lookup& lookup, std::uint64_t least_clock) {
  return store_.request(operation, least_clock,
                        [&](std::size_t server, Writer& request) { request.put_array(lookup.keys_of(server)); });
}

const Lookup& RemoteTable::pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) {
  if (step.is_retry) store_.receive(asked_);
  if (asked_.empty()) {
    now_.set_keys(keys, shards());
    asked_ = request(Operation::kPull, now_, store_.least_clock(step.steps_taken));
  } else {
    std::swap(now_, next_);
  }
  float* weights = now_.make_room(width_);
  store_.note_read(step, store_.receive(asked_, [&](std::size_t server, Reader& reply) {
    const Range slots = now_.slots_of(server);
    std::ranges::copy(reply.array<float>(slots.size() * width_), weights + slots.begin * width_);
  }));
  store_.receive(refreshed_, [&](std::size_t server, Reader& reply) {
    read_found_rows(reply, now_.slots_of(server), width_,
                    [&](std::size_t slot, const float* row) { std::copy_n(row, width_, weights + slot * width_); });
  });
  return now_;
}

void RemoteTable::look_ahead(std::span<const std::uint64_t> keys, const ReplicaStep& step) {
  // Early reads double a fully asynchronous worker's staleness, which the large first updates of a run do not tolerate.
  constexpr std::uint64_t kEarlySteps = 200;
  if (!looks_ahead_ || (store_.consistency() == Consistency::kAsync && store_.last_clock() < kEarlySteps)) return;
  next_.set_keys(keys, shards());
  asked_ = store_.consistency() == Consistency::kSync
               ? request(Operation::kPullEarly, next_, step.steps_taken)
               : request(Operation::kPull, next_, store_.least_clock(step.steps_taken + 1));
}

std::span<float> RemoteTable::fresh_gradients(const Lookup& lookup) {
  gradient_lookup_ = &lookup;
  gradients_.resize(lookup.keys().size() * width_);
  std::fill(gradients_.begin(), gradients_.end(), 0.0F);
  return gradients_;
}

void RemoteTable::post(const ReplicaStep& step) {
  store_.push(step, rate_factor, [&](std::size_t server, Writer& request) {
    const Range slots = gradient_lookup_->slots_of(server);
    request.put_array(gradient_lookup_->keys_of(server))
        .put_array(std::span(gradients_).subspan(slots.begin * width_, slots.size() * width_));
    meter_.ids += slots.size();
  });
  rows_.await_clock(store_.least_clock(step.steps_taken + 1));
  if (store_.consistency() == Consistency::kSync && !asked_.empty())
    refreshed_ = store_.request(Operation::kRefresh, step.steps_taken + 1);
}

void RemoteTable::catch_up(std::uint64_t steps) {
  store_.receive(asked_);
  store_.receive(refreshed_);
  now_.set_keys({}, shards());
  asked_ = request(Operation::kPull, now_, steps);
  store_.receive(asked_);
}

void RemoteTable::skip_to(std::uint64_t steps_taken) {
  RemoteStore::Tickets tickets =
      store_.request(Operation::kSkipTo, 0, [&](std::size_t /*server*/, Writer& request) { request.put(steps_taken); });
  store_.receive(tickets);
}

}  // namespace shoal
