#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// These are the operators that a model's graph is made of. Each makes one tensor, a matrix whose *width* is its number
// of columns. Most tensors have a line for each row of the data. A *list tensor* has one for each id in the lists of
// one field instead, and is taken only by the operators that say so.
//
// An operator with `groups` cuts each row of its inputs into so many equal parts, does its work on each, and gives the
// results side by side. With more than one group, it takes no list tensor.

namespace shoal::op {

constexpr std::array<std::string_view, 3> kPoolings = {"mean", "sum", "max"};
constexpr std::array<std::string_view, 5> kActivations = {"relu", "leaky-relu", "silu", "tanh", "sigmoid"};
constexpr std::array<std::string_view, 17> kFunctions = {"shift",    "power", "at-least", "at-most", "greater", "equal",
                                                         "abs",      "floor", "exp",      "log",     "log1p",   "logit",
                                                         "softplus", "erf",   "sin",      "cos",     "detach"};

/// Gives a row's dense values: the scaled dense columns, then any target statistics, then any positions among knots.
struct Dense {
  static constexpr std::string_view kName = "dense";
};

/// Gives the embeddings of `fields` side by side. Those of a list are pooled into one.
struct Lookup {
  static constexpr std::string_view kName = "lookup";
  std::vector<std::size_t> fields;
  std::string pooling = "mean";
};

/// Gives the sum over `fields` of their ids' linear weights, which are the `size` values after the embedding in a table
/// row. Those of a list are pooled first.
struct WideSum {
  static constexpr std::string_view kName = "wide_sum";
  std::vector<std::size_t> fields;
  std::size_t size = 1;
  std::string pooling = "mean";
};

/// Gives the embeddings of a field's lists as a list tensor.
struct ListLookup {
  static constexpr std::string_view kName = "list_lookup";
  std::size_t field = 0;
};

/// Sums a list tensor over the list of each row.
struct ListSum {
  static constexpr std::string_view kName = "list_sum";
};

/// Gives the last line of each row's list in a list tensor.
struct ListLast {
  static constexpr std::string_view kName = "list_last";
};

/// Lets the queries of a row, which lie side by side in the second input, attend over that row's list in the first, a
/// list tensor. It gives each query's weighted mean of the lines, side by side.
///
/// The weights are the softmax over the list of the query's dot product with a line, plus a bias for the line's
/// distance d from the list's end. For query number h, that is `name.bias[h * points + d]` - 2 log(1 + d) / 4ʰ, so the
/// first query begins by preferring recent lines. The parameter has `points` distances, and greater ones count as the
/// last.
struct ListAttention {
  static constexpr std::string_view kName = "list_attention";
  std::string name;
  std::size_t points = 1;
};

/// Computes x Wᵀ + b, also of a list tensor. Its parameters are `name.weight`, of shape [outputs, inputs], and perhaps
/// `name.bias`. A layer with the name and the shapes of an earlier one shares its parameters. With several `groups`,
/// which all have the same weights, the input is neither `Dense` nor a `Slice`.
struct Linear {
  static constexpr std::string_view kName = "linear";
  std::string name;
  std::size_t outputs = 1;
  bool has_bias = true;
  bool is_wide = false;  ///< The weights of the wide part start at 0, and have its optimizer and its penalty.
  std::size_t groups = 1;
};

/// Gives the parameter `name`, of `size` values, in each row.
struct Parameter {
  static constexpr std::string_view kName = "parameter";
  std::string name;
  std::size_t size = 1;
  bool is_constant = false;  ///< A constant gets no gradient.
};

/// Turns each value, a position from 0 to `points` - 1, into a vector of `size` values, and gives those side by side.
/// Its parameter `name.slopes` has the shape [inputs, points, size]. The vector at a whole position is `factor` times
/// the sum of the slopes up to that one, and others are interpolated. Positions beyond the ends count as the ends. The
/// input is `Dense` or a slice of it.
struct PiecewiseLinear {
  static constexpr std::string_view kName = "piecewise_linear";
  static constexpr float kInitialBound = 0.015F;
  std::string name;
  std::size_t points = 2;
  std::size_t size = 1;
  double factor = 1;
  bool is_wide = false;  ///< The slopes of the wide part start at 0, and are frozen with it.
};

/// Adds the parameter `name`, which training starts at the labels' base rates. A graph has at most one.
struct OutputBias {
  static constexpr std::string_view kName = "output_bias";
  std::string name = "bias";
};

/// Normalizes as PyTorch's BatchNorm1d does, with its parameters under `name`, over the rows of all workers. A batch of
/// one row uses the running statistics. Each of several `groups` counts as a row, and the input is then neither `Dense`
/// nor a `Slice`.
///
/// The running statistics are weights like any other, so every strategy keeps them in step. Their gradient is how far
/// they lie above the batch's, and their optimizer is SGD with `kMomentum` as its learning rate.
struct BatchNorm {
  static constexpr std::string_view kName = "batch_norm";
  static constexpr double kMomentum = 0.1;
  std::string name;
  std::size_t groups = 1;
  double epsilon = 1e-5;
};

/// Applies one of `kActivations` to each value, also of a list tensor.
struct Activation {
  static constexpr std::string_view kName = "activation";
  std::string function = "relu";
};

/// Applies one of `kFunctions` to each value x. With c as the `constant`:
///
/// - "shift" is x + c, and "power" is x to the power of c.
/// - "at-least" is max(x, c) and "at-most" is min(x, c). Their slope at c is 1.
/// - "greater" is 1 where x > c, and "equal" is 1 where x = c. Elsewhere they are 0.
/// - "logit" is log(x / (1 - x)). It and its slope are taken at the nearest x from 1e-30 to 1 - 2⁻²⁴.
/// - "detach" is x. Like "greater", "equal" and "floor", it passes no gradient on.
struct Function {
  static constexpr std::string_view kName = "function";
  std::string function = "shift";
  double constant = 0;
};

/// In training, zeroes each value with `probability` and scales the others up.
struct Dropout {
  static constexpr std::string_view kName = "dropout";
  double probability = 0;
  std::size_t stream = 0;  ///< This number tells the operator's random numbers from those of the others.
};

/// Reads a row as vectors of `size` values, and gives the sum of the dot products of all their pairs.
struct PairSum {
  static constexpr std::string_view kName = "pair_sum";
  std::size_t size = 1;
};

/// Reads a row as vectors of `size` values, and gives the dot product of each pair, in the order (1, 0), (2, 0), (2, 1)
/// and so on.
struct PairDots {
  static constexpr std::string_view kName = "pair_dots";
  std::size_t size = 1;
};

/// Adds two tensors, of which the first has the shape of the result and may be a list tensor. The second is broadcast
/// if it has one column, or if it has a line for each row where the first has a list.
struct Add {
  static constexpr std::string_view kName = "add";
};

/// Multiplies two tensors value by value, and broadcasts as `Add` does.
struct Multiply {
  static constexpr std::string_view kName = "multiply";
};

/// Gives the values of its first input where those of the second, which has the same shape, are not 0, and 0 elsewhere.
/// Unlike a product, it also hides values that are not finite. Only the first input gets a gradient.
struct Mask {
  static constexpr std::string_view kName = "mask";
};

/// Multiplies each value, also of a list tensor, by `factor`.
struct Scale {
  static constexpr std::string_view kName = "scale";
  double factor = 1;
};

/// Reads a row as vectors of `size` values, and gives their sum.
struct Sum {
  static constexpr std::string_view kName = "sum";
  std::size_t size = 1;
  std::size_t groups = 1;
};

/// Reads a row as one or more vectors of `size` values, and gives the greatest value in each place. The first vector
/// that has that value gets its gradient.
struct Max {
  static constexpr std::string_view kName = "max";
  std::size_t size = 1;
  std::size_t groups = 1;
};

/// Reads a row as vectors of `size` values, and gives the softmax of each.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  std::size_t size = 1;
};

/// Gives the logarithm of the sum of the exponentials of a row.
struct LogSumExp {
  static constexpr std::string_view kName = "log_sum_exp";
};

/// Reads a row of its first input as a matrix [m, inner] and one of its second as [inner, n], and gives their product.
/// With m = 1, that is a gate's mixture of `inner` experts.
struct BatchedProduct {
  static constexpr std::string_view kName = "batched_product";
  std::size_t inner = 1;
  std::size_t groups = 1;
};

/// Puts one or more tensors side by side. They may be list tensors of one field.
struct Concat {
  static constexpr std::string_view kName = "concat";
};

/// Gives `size` columns from column `first` on, also of a list tensor.
struct Slice {
  static constexpr std::string_view kName = "slice";
  std::size_t first = 0;
  std::size_t size = 1;
};

/// Gives these `columns` of one or more inputs, which are counted as if they lay side by side. Columns may repeat.
struct Gather {
  static constexpr std::string_view kName = "gather";
  std::vector<std::size_t> columns;
};

using Any =
    std::variant<Dense, Lookup, WideSum, ListLookup, ListSum, Linear, OutputBias, BatchNorm, Activation, Dropout,
                 PairSum, PairDots, Add, Multiply, Scale, Sum, Softmax, LogSumExp, BatchedProduct, Concat, Slice,
                 PiecewiseLinear, Parameter, Function, Mask, Max, Gather, ListLast, ListAttention>;

}  // namespace shoal::op
