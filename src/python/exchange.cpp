#include <numeric>

#include "comm/all_gather.h"
#include "comm/mailboxes.h"
#include "python/bindings.h"
#include "shoal/error.h"
#include "strategy/module_exchange.h"
#include "train/trainable.h"

namespace shoal::python {
namespace {

/// Carries one message from each forked worker to the supervisor, or the other way, in shared memory. Make it before
/// the workers start.
struct Channel {
  explicit Channel(std::size_t senders) : group(ReplicaGroup::make(senders, 1, false)), boxes(*group) {}

  std::shared_ptr<const ReplicaGroup> group;
  Mailboxes boxes;
};

/// Lets workers that are forked later all-gather arrays in shared memory. Whoever made it ends their waits, with
/// `abort`.
struct SharedGather {
  SharedGather(std::size_t workers, bool spins) : group(ReplicaGroup::make(workers, 1, spins)), gather(*group) {}

  std::shared_ptr<const ReplicaGroup> group;
  AllGather gather;
};

std::span<const std::uint64_t> ids_of(const Input<std::int64_t>& ids) {
  return {reinterpret_cast<const std::uint64_t*>(ids.data()), ids.size()};
}

/// Returns an array that borrows `values`, from the object whose method returns it.
Array<float> view_of(std::span<const float> values) { return {const_cast<float*>(values.data()), {values.size()}}; }

/// Makes a call that waits for other workers, without the GIL. The supervisor, which ends such waits, may be in this
/// process and need the GIL.
template <typename Call>
auto waiting(const Call& call) {
  const nb::gil_scoped_release release;
  return call();
}

std::pair<Array<std::int64_t>, Array<float>> ids_and_weights(const FrozenTable& table) {
  std::pair rows(new_array<std::int64_t>({table.rows()}), new_array<float>({table.rows(), table.width()}));
  auto* ids = reinterpret_cast<std::uint64_t*>(rows.first.data());
  table.copy_rows(ids, rows.second.data());
  std::transform(ids, ids + table.rows(), ids, unmix);
  return rows;
}

/// Binds `ModuleTable`. Its calls keep the GIL, so that only one thread at a time uses a table.
void bind_table(nb::module_& module) {
  nb::class_<ModuleTable>(module, "Table")
      .def(
          "__init__",
          [](ModuleTable* self, std::size_t width, std::uint64_t seed, float bound, const OptimizerOptions& optimizer,
             const TableOptions& policy) {
            new (self) ModuleTable(
                {.width = width, .seed = seed, .initial_bound = bound, .policy = TablePolicy(policy)}, optimizer);
          },
          "width"_a, "seed"_a, "initial_bound"_a, "optimizer"_a, "policy"_a)
      .def("rows", &ModuleTable::rows)
      .def(
          "look_up",
          [](ModuleTable& table, const Input<std::int64_t>& ids, bool training) {
            Array<float> rows = new_array<float>({ids.size(), table.width()});
            table.look_up(ids_of(ids), training, rows.data());
            return rows;
          },
          "ids"_a, "training"_a)
      .def(
          "add_gradients",
          [](ModuleTable& table, const Input<std::int64_t>& ids, const Input<float>& gradients) {
            if (gradients.size() != ids.size() * table.width())
              throw InputError("there must be one gradient for each id.");
            table.add_gradients(ids_of(ids), gradients.data());
          },
          "ids"_a, "gradients"_a)
      .def("drop_gradients", &ModuleTable::drop_gradients)
      .def("keep", &ModuleTable::keep)
      .def("leave", &ModuleTable::leave)
      .def_prop_ro("width", &ModuleTable::width)
      .def("get_rows", [](ModuleTable& table) { return ids_and_weights(table.snapshot()); })
      .def(
          "set_rows",
          [](ModuleTable& table, const Input<std::int64_t>& ids, const Input<float>& weights) {
            table.set_rows(ids_of(ids), values_of(weights));
          },
          "ids"_a, "weights"_a);
}

}  // namespace

void bind_exchange(nb::module_& module) {
  bind_table(module);

  nb::class_<Channel>(module, "Channel")
      .def(nb::init<std::size_t>(), "senders"_a)
      .def(
          "send",
          [](const Channel& channel, std::size_t sender, const nb::bytes& message) {
            channel.boxes.write(sender, text_of(message));
          },
          "sender"_a, "message"_a)
      .def(
          "receive", [](const Channel& channel, std::size_t sender) { return to_bytes(channel.boxes.read(sender)); },
          "sender"_a);

  nb::class_<SharedGather>(module, "SharedGather")
      .def(nb::init<std::size_t, bool>(), "workers"_a, "spins"_a)
      .def("abort", [](const SharedGather& shared) { shared.group->abort(); })
      .def(
          "gather",
          [](const SharedGather& shared, std::size_t rank, const Input<std::uint8_t>& own) {
            const std::string_view message(reinterpret_cast<const char*>(own.data()), own.size());
            std::vector<Array<std::uint8_t>> views;
            for (const std::string_view each : waiting([&] { return shared.gather(rank, message); }))
              views.push_back({const_cast<char*>(each.data()), {each.size()}});
            return views;
          },
          "rank"_a, "own"_a, nb::rv_policy::reference, "The arrays last until this worker's next call.");

  nb::class_<StepInfo>(module, "StepInfo")
      .def_ro("epoch", &StepInfo::epoch)
      .def_ro("steps_taken", &StepInfo::steps_taken)
      .def_ro("batch_rows", &StepInfo::batch_rows)
      .def_ro("rate_factor", &StepInfo::rate_factor)
      .def_prop_ro("valid_loss", [](const StepInfo& info) { return info.last_validation.loss; })
      .def_prop_ro("valid_auc", [](const StepInfo& info) { return info.last_validation.auc; });

  nb::class_<ModuleExchange>(module, "Exchange")
      .def(
          "sum_layers",
          [](ModuleExchange& exchange, std::size_t size, const std::vector<std::size_t>& starts) {
            exchange.sum_layers(size, starts);
          },
          "size"_a, "starts"_a)
      .def(
          "serve_layers",
          [](ModuleExchange& exchange, const std::vector<std::pair<std::string, Shape>>& shapes,
             const Input<float>& initial, const OptimizerOptions& optimizer) {
            std::vector<Parameter> tensors;
            tensors.reserve(shapes.size());
            for (const auto& [name, shape] : shapes) {
              tensors.push_back({name, shape, tensors.empty() ? 0 : tensors.back().offset + tensors.back().size,
                                 std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies())});
            }
            exchange.serve_layers(std::move(tensors), {initial.data(), initial.data() + initial.size()}, optimizer);
          },
          "shapes"_a, "initial"_a, "optimizer"_a)
      .def("separate_tables", &ModuleExchange::separate_tables)
      .def("enter", &ModuleExchange::enter, "replica"_a)
      .def(
          "begin_step",
          [](ModuleExchange& exchange, const StepInfo& info, bool is_retry, const std::vector<double>& rate_factors) {
            exchange.begin_step(info.replica_step(is_retry), rate_factors);
          },
          "info"_a, "again"_a, "rate_factors"_a)
      .def(
          "fresh_gradients",
          [](ModuleExchange& exchange) { return view_of(waiting([&] { return exchange.fresh_gradients(); })); },
          nb::rv_policy::reference_internal)
      .def(
          "weights", [](ModuleExchange& exchange) { return view_of(exchange.weights()); },
          nb::rv_policy::reference_internal)
      .def("ready", &ModuleExchange::ready, "first"_a)
      .def(
          "all_reduce",
          [](const ModuleExchange& exchange) { return view_of(waiting([&] { return exchange.all_reduce(); })); },
          nb::rv_policy::reference_internal)
      .def("end_step", &ModuleExchange::end_step, WithoutGil())
      .def("flush", &ModuleExchange::flush, WithoutGil())
      .def(
          "all_gather",
          [](const ModuleExchange& exchange, const nb::bytes& message) {
            std::vector<nb::bytes> messages;
            const std::string_view own = text_of(message);
            for (const std::string_view each : waiting([&] { return exchange.all_gather(own); }))
              messages.push_back(to_bytes(each));
            return messages;
          },
          "message"_a);
}

}  // namespace shoal::python
