#include <algorithm>

#include "kernels/interaction.h"
#include "operators/operator.h"

// These operators read the rows of embedding tables, and add to those rows' gradients.

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Reads some columns of the table rows of one field. It pools those of a list, so that each row gets one vector.
class FieldReader {
 public:
  FieldReader(const ExecutionPlan& plan, std::size_t field, Range columns, const std::string& pooling)
      : field_(field),
        place_(plan.field(field)),
        is_list_(plan.graph().inputs().fields[field].is_list),
        takes_max_(is_list_ && pooling == "max"),
        takes_mean_(pooling == "mean"),
        columns_(columns),
        row_width_(plan.graph().table_width(place_.table)) {}

  std::size_t width() const { return columns_.size(); }

  void forward(const TileState& state, bool adds, Matrix out) {
    const auto ids = ids_in(state, state.tile().tables[place_.table].rows);
    if (!is_list_) return kernels::copy_or_add(out.rows, ids, adds, {out});
    for (std::size_t row = 0; !adds && row < out.rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
    const TileState::List& list = state.list(field_);
    if (takes_max_) {
      return for_each_max(state, [&](std::size_t row, std::size_t column, std::size_t id) {
        out.row(row)[column] += ids.row(id)[column];
      });
    }
    shares_.resize(out.rows);
    for (std::size_t row = 0; row < out.rows; ++row)
      shares_[row] = takes_mean_ ? 1 / static_cast<float>(list.starts[row + 1] - list.starts[row]) : 1;
    kernels::multiply_add(list.rows.size(), ids, shares_of(list), true, {out, list.rows.data()});
  }

  void backward(const TileState& state, ConstMatrix gradient) const {
    const auto ids = ids_in(state, state.row_gradients(place_.table));
    if (!is_list_) return kernels::copy_or_add(gradient.rows, {gradient}, true, ids);
    const TileState::List& list = state.list(field_);
    if (takes_max_) {
      return for_each_max(state, [&](std::size_t row, std::size_t column, std::size_t id) {
        ids.row(id)[column] += gradient.row(row)[column];
      });
    }
    kernels::multiply_add(list.rows.size(), {gradient, list.rows.data()}, shares_of(list), true, ids);
  }

  /// Returns a line for each of the field's ids, from `rows`, which are the table's or their gradients.
  template <typename T>
  kernels::IndexedRows<T> ids_in(const TileState& state, T* rows) const {
    const kernels::MatrixView<T> all{rows + columns_.begin, 0, width(), row_width_};
    if (is_list_) return {all, state.list(field_).slots.data()};
    return {all, state.tile().tables[place_.table].slots + place_.index, place_.count};
  }

  std::size_t table() const { return place_.table; }

 private:
  kernels::IndexedRows<const float> shares_of(const TileState::List& list) const {
    return {{shares_.data(), shares_.size(), 1, 1}, list.rows.data()};
  }

  /// Calls `use(row, column, id)` with the first id of each list that has a column's greatest value.
  template <typename Use>
  void for_each_max(const TileState& state, const Use& use) const {
    const TileState::List& list = state.list(field_);
    const auto ids = ids_in(state, state.tile().tables[place_.table].rows);
    for (std::size_t row = 0; row < state.tile().rows(); ++row) {
      for (std::size_t column = 0; column < width(); ++column) {
        std::size_t best = list.starts[row];
        for (std::size_t id = best + 1; id < list.starts[row + 1]; ++id)
          best = ids.row(id)[column] > ids.row(best)[column] ? id : best;
        use(row, column, best);
      }
    }
  }

  std::size_t field_;
  ExecutionPlan::FieldPlace place_;
  bool is_list_;
  bool takes_max_;
  bool takes_mean_;
  Range columns_;
  std::size_t row_width_;
  std::vector<float> shares_;  ///< Each id of a row's list has this share of the pool.
};

Range embedding_columns(const ExecutionPlan& plan, std::size_t field) {
  return {0, plan.graph().embedding_width(plan.field(field).table)};
}

/// Returns the slots of all fields of single ids in a table.
kernels::FieldSlots all_slots(const Graph& graph, const TileState& state, std::size_t table, std::size_t count) {
  return {state.tile().tables[table].slots, count, graph.embedding_width(table), graph.table_width(table)};
}

/// Runs `op::Lookup`, together with the terms of a factorization machine that are fused into it.
class LookupOperator final : public Operator {
 public:
  using Op = op::Lookup;

  LookupOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage), fields_(attributes<Op>().fields), table_(plan.whole_table(fields_)) {
    if (table_) {
      zeros_.resize(node().width);
      return;
    }
    for (const std::size_t field : fields_)
      readers_.emplace_back(plan, field, embedding_columns(plan, field), attributes<Op>().pooling);
  }

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    if (table_) return gather(state, *table_, out);
    for (std::size_t i = 0, first = 0; i < readers_.size(); first += readers_[i++].width())
      readers_[i].forward(state, false, out.slice(first, readers_[i].width()));
  }

  void backward(TileState& state) override {
    if (table_) return scatter(state, *table_);
    const ConstMatrix gradient = state.gradient(result());
    for (std::size_t i = 0, first = 0; i < readers_.size(); first += readers_[i++].width())
      readers_[i].backward(state, gradient.slice(first, readers_[i].width()));
  }

 private:
  void gather(TileState& state, std::size_t table, Matrix out) {
    const kernels::FieldSlots slots = all_slots(plan().graph(), state, table, fields_.size());
    const float* rows = state.tile().tables[table].rows;
    const auto term = [&](std::optional<std::size_t> node) { return node ? state.output(*node).data : nullptr; };
    if (!stage().pair_sum) return kernels::gather(slots, rows, out, term(stage().wide_sum));
    kernels::fm_forward(slots, rows, out, sums_.resize(out.rows, slots.dim),
                        {term(stage().wide_sum), term(stage().pair_sum)});
  }

  void scatter(TileState& state, std::size_t table) {
    const kernels::FieldSlots slots = all_slots(plan().graph(), state, table, fields_.size());
    const ConstMatrix gradient = state.has_gradient(result())
                                     ? state.gradient(result())
                                     : ConstMatrix{zeros_.data(), state.tile().rows(), zeros_.size(), 0};
    const auto term = [&](std::optional<std::size_t> node) { return node ? state.gradient(*node).data : nullptr; };
    if (!stage().pair_sum) return kernels::scatter(slots, gradient, term(stage().wide_sum), state.row_gradients(table));
    kernels::fm_backward(slots, state.value(result()), sums_.view(), {term(stage().wide_sum), term(stage().pair_sum)},
                         gradient, state.row_gradients(table));
  }

  const std::vector<std::size_t>& fields_;
  std::optional<std::size_t> table_;  ///< This is set if one kernel gathers all fields, and there are no readers.
  std::vector<FieldReader> readers_;
  std::vector<float> zeros_;
  Workspace sums_;
};

/// Runs an `op::WideSum` that is fused into no lookup.
class WideSumOperator final : public Operator {
 public:
  using Op = op::WideSum;

  WideSumOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        fields_(attributes<Op>().fields),
        table_(node().width == 1 ? plan.whole_table(fields_) : std::nullopt) {
    if (table_) return;
    for (const std::size_t field : fields_) {
      const std::size_t first = embedding_columns(plan, field).end;
      readers_.emplace_back(plan, field, Range{first, first + node().width}, attributes<Op>().pooling);
    }
  }

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    if (table_) {
      return kernels::gather(all_slots(plan().graph(), state, *table_, fields_.size()),
                             state.tile().tables[*table_].rows, out.left(0), out.data);
    }
    for (std::size_t row = 0; row < out.rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
    for (FieldReader& reader : readers_) reader.forward(state, true, out);
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    if (table_) {
      return kernels::scatter(all_slots(plan().graph(), state, *table_, fields_.size()), gradient.left(0),
                              gradient.data, state.row_gradients(*table_));
    }
    for (const FieldReader& reader : readers_) reader.backward(state, gradient);
  }

 private:
  const std::vector<std::size_t>& fields_;
  std::optional<std::size_t> table_;  ///< This is set if one kernel sums all fields, and there are no readers.
  std::vector<FieldReader> readers_;
};

/// Runs `op::ListLookup`.
class ListLookupOperator final : public Operator {
 public:
  using Op = op::ListLookup;

  ListLookupOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        reader_(plan, attributes<Op>().field, embedding_columns(plan, attributes<Op>().field), "sum") {}

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::copy_or_add(out.rows, reader_.ids_in(state, state.tile().tables[reader_.table()].rows), false, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    kernels::copy_or_add(gradient.rows, {gradient}, true, reader_.ids_in(state, state.row_gradients(reader_.table())));
  }

 private:
  FieldReader reader_;
};

}  // namespace

std::unique_ptr<Operator> make_lookup_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<LookupOperator, WideSumOperator, ListLookupOperator>(plan, stage);
}

}  // namespace shoal
