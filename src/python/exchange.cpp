#include "comm/mailboxes.h"
#include "python/bindings.h"
#include "shoal/error.h"
#include "strategy/module_exchange.h"

namespace shoal::python {
namespace {

/// Messages from the workers to the supervisor, or the other way. Make it before they start.
struct Channel {
  explicit Channel(std::size_t senders) : group(Group::make(senders, 1, false)), boxes(*group) {}

  std::shared_ptr<const Group> group;
  Mailboxes boxes;
};

nb::bytes to_bytes(std::span<const char> message) { return nb::bytes(message.data(), message.size()); }

std::span<const std::uint64_t> ids_of(const Input<std::int64_t>& ids) {
  return {reinterpret_cast<const std::uint64_t*>(ids.data()), ids.size()};
}

/// It borrows the memory from the object that returns it.
Array<float> view_of(std::span<float> values) { return {values.data(), {values.size()}}; }

/// A table's calls keep the GIL, which is what lets only one thread at a time use it.
void bind_table(nb::module_& module) {
  nb::class_<ModuleTable>(module, "Table")
      .def(
          "__init__",
          [](ModuleTable* self, std::size_t width, std::uint64_t seed, float bound, const OptimizerOptions& optimizer) {
            new (self) ModuleTable({.width = width, .seed = seed, .initial_bound = bound}, optimizer);
          },
          "width"_a, "seed"_a, "initial_bound"_a, "optimizer"_a)
      .def("rows",
           [](ModuleTable& table) {
             table.step_alone();
             return table.rows();
           })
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
      .def("get_rows",
           [](ModuleTable& table) {
             table.step_alone();
             std::pair rows(new_array<std::int64_t>({table.rows()}), new_array<float>({table.rows(), table.width()}));
             table.copy_rows(reinterpret_cast<std::uint64_t*>(rows.first.data()), rows.second.data());
             return rows;
           })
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
            channel.boxes.write(sender, {message.c_str(), message.size()});
          },
          "sender"_a, "message"_a)
      .def(
          "receive", [](const Channel& channel, std::size_t sender) { return to_bytes(channel.boxes.read(sender)); },
          "sender"_a);

  nb::class_<ModuleExchange>(module, "Exchange")
      .def(
          "input", [](const ModuleExchange& exchange, std::size_t rank) { return view_of(exchange.input(rank)); },
          "rank"_a, nb::rv_policy::reference_internal)
      .def(
          "sums", [](const ModuleExchange& exchange) { return view_of(exchange.sums()); },
          nb::rv_policy::reference_internal)
      .def("all_reduce", &ModuleExchange::all_reduce, "rank"_a, WithoutGil())
      .def("update_tables", &ModuleExchange::update_tables, "rank"_a, WithoutGil())
      .def(
          "all_gather",
          [](const ModuleExchange& exchange, std::size_t rank, const nb::bytes& message) {
            std::vector<nb::bytes> messages;
            exchange.all_gather(rank, {message.c_str(), message.size()},
                                [&](std::span<const char> each) { messages.push_back(to_bytes(each)); });
            return messages;
          },
          "rank"_a, "message"_a);
}

}  // namespace shoal::python
