// The LSTM and GRU that Keras saves on a machine with an NVIDIA GPU: one layer
// in one direction, with all its weights in the vector `params`.
//
// That holds each gate's [units, inputs] matrix, each gate's [units, units]
// matrix, and then the biases of both in the same order. An LSTM's gates are
// input, forget, candidate and output. A GRU's are reset, update and candidate.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/layers/layer_kernels.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {
namespace {

enum RnnInput : uint8_t { kSequence, kFirstH, kFirstC, kParams, kLengths };

struct RnnSizes {
  int64_t rows() const { return steps * batch; }
  int64_t width() const { return (is_lstm ? 4 : 3) * units; }
  int64_t RowOf(int64_t step, int64_t item) const {
    return time_major ? step * batch + item : item * steps + step;
  }
  bool IsPadding(int64_t step, int64_t item) const {
    return lengths != nullptr && step >= lengths[item];
  }

  // Where the parts of `params` start.
  int64_t state_weights() const { return width() * inputs; }
  int64_t input_bias() const { return width() * (inputs + units); }
  int64_t state_bias() const { return input_bias() + width(); }

  bool is_lstm;
  bool time_major;
  int64_t steps;
  int64_t batch;
  int64_t inputs;
  int64_t units;
  const int32_t* lengths = nullptr;
};

// What the forward pass leaves for the backward one, with a row for each step
// of each sequence.
struct RnnTape {
  Tensor gates;
  Tensor h_before;
  // An LSTM's cell before the step, or the term that a GRU's reset gate scales.
  Tensor inner;
};

template <typename T>
T Logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

// One sequence's part of one step. Each pointer is to its row.
template <typename T>
struct RnnStep {
  // `gates` holds the input's terms, and gets the gates' values.
  void Forward(const T* state_terms) const {
    for (int64_t u = 0; u < units; ++u) {
      const auto open = [&](int gate) {
        const int64_t at = gate * units + u;
        return gates[at] = Logistic(gates[at] + state_terms[at]);
      };
      T& candidate = gates[2 * units + u];
      const T recalled = state_terms[2 * units + u];
      h_before[u] = h[u];
      if (is_lstm) {
        inner[u] = c[u];
        candidate = std::tanh(candidate + recalled);
        c[u] = open(0) * candidate + open(1) * c[u];
        h[u] = open(3) * std::tanh(c[u]);
      } else {
        inner[u] = recalled;
        candidate = std::tanh(candidate + open(0) * recalled);
        h[u] = candidate + open(1) * (h[u] - candidate);
      }
    }
  }

  // `h` and `c` are the state's gradients, and lose what goes through the
  // gates. `gates` gets the gradient of the input's terms.
  void Backward(const T* output_gradient, T* state_terms) const {
    for (int64_t u = 0; u < units; ++u) {
      const auto gate = [&](int index) -> T& {
        return gates[index * units + u];
      };
      const T first = gate(0);
      const T second = gate(1);
      const T candidate = gate(2);
      const T dh = h[u] + output_gradient[u];
      if (is_lstm) {
        const T output = gate(3);
        const T shown = std::tanh(first * candidate + second * inner[u]);
        const T dc = c[u] + dh * output * (1 - shown * shown);
        gate(0) = dc * candidate * first * (1 - first);
        gate(1) = dc * inner[u] * second * (1 - second);
        gate(2) = dc * first * (1 - candidate * candidate);
        gate(3) = dh * shown * output * (1 - output);
        state_terms[3 * units + u] = gate(3);
        c[u] = dc * second;
        h[u] = 0;
      } else {
        gate(2) = dh * (1 - second) * (1 - candidate * candidate);
        gate(1) = dh * (h_before[u] - candidate) * second * (1 - second);
        gate(0) = gate(2) * inner[u] * first * (1 - first);
        h[u] = dh * second;
      }
      state_terms[u] = gate(0);
      state_terms[units + u] = gate(1);
      state_terms[2 * units + u] = is_lstm ? gate(2) : gate(2) * first;
    }
  }

  bool is_lstm;
  int64_t units;
  T* gates;
  T* h_before;
  T* inner;
  T* h;
  T* c;
};

template <typename T>
RnnStep<T> StepAt(const RnnSizes& sizes, RnnTape& tape, int64_t row,
                  int64_t item, Tensor& h, Tensor& c) {
  const int64_t units = sizes.units;
  return {sizes.is_lstm,
          units,
          tape.gates.data<T>() + row * sizes.width(),
          tape.h_before.data<T>() + row * units,
          tape.inner.data<T>() + row * units,
          h.data<T>() + item * units,
          sizes.is_lstm ? c.data<T>() + item * units : nullptr};
}

absl::StatusOr<Tensor> ZeroRows(const KernelContext& context, int64_t rows,
                                int64_t width) {
  TROUPE_ASSIGN_OR_RETURN(
      Tensor zeros, context.Allocate(context.output_type(0), {rows, width}));
  SetZero(zeros);
  return zeros;
}

// Takes `h` and `c` from the first state to the last. `output` may be null.
template <typename T>
absl::Status RunRnn(const KernelContext& context, const RnnSizes& sizes,
                    RnnTape& tape, Tensor& h, Tensor& c, T* output) {
  const int64_t width = sizes.width();
  const int64_t units = sizes.units;
  const T* params = context.input(kParams).data<T>();
  TROUPE_ASSIGN_OR_RETURN(tape.gates, ZeroRows(context, sizes.rows(), width));
  TROUPE_ASSIGN_OR_RETURN(tape.h_before,
                          ZeroRows(context, sizes.rows(), units));
  TROUPE_ASSIGN_OR_RETURN(tape.inner, ZeroRows(context, sizes.rows(), units));
  TROUPE_ASSIGN_OR_RETURN(Tensor terms, ZeroRows(context, sizes.batch, width));
  if (tape.gates.size() == 0) return absl::OkStatus();
  Multiply<T>(context.device(),
              {sizes.rows(),
               width,
               sizes.inputs,
               {context.input(kSequence).data<T>(), sizes.inputs, 1},
               {params, 1, sizes.inputs},
               tape.gates.data<T>(),
               width,
               nullptr,
               params + sizes.input_bias()});
  for (int64_t step = 0; step < sizes.steps; ++step) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    Multiply<T>(context.device(), {sizes.batch,
                                   width,
                                   units,
                                   {h.data<T>(), units, 1},
                                   {params + sizes.state_weights(), 1, units},
                                   terms.data<T>(),
                                   width,
                                   nullptr,
                                   params + sizes.state_bias()});
    for (int64_t item = 0; item < sizes.batch; ++item) {
      if (sizes.IsPadding(step, item)) continue;
      const int64_t row = sizes.RowOf(step, item);
      const RnnStep<T> one = StepAt<T>(sizes, tape, row, item, h, c);
      one.Forward(terms.data<T>() + item * width);
      if (output != nullptr) std::copy_n(one.h, units, output + row * units);
    }
  }
  return absl::OkStatus();
}

// Adds the gradients of one affine map's matrix and bias to those given.
template <typename T>
void AddWeightGradients(const KernelContext& context, const Tensor& terms,
                        const T* operand, int64_t columns, T* matrix, T* bias) {
  const int64_t width = terms.dim(1);
  const T* gradient = terms.data<T>();
  Multiply<T>(context.device(), {width,
                                 columns,
                                 terms.dim(0),
                                 {gradient, 1, width},
                                 {operand, columns, 1},
                                 matrix,
                                 columns,
                                 matrix});
  for (int64_t row = 0; row < terms.size(); row += width) {
    for (int64_t i = 0; i < width; ++i) bias[i] += gradient[row + i];
  }
}

// Outputs 1 and 2 start as the last state's gradients, and the others as zeros.
template <typename T>
absl::Status RunRnnBackward(KernelContext& context, const RnnSizes& sizes,
                            RnnTape& tape, const T* output_gradient) {
  if (tape.gates.size() == 0) return absl::OkStatus();
  const int64_t width = sizes.width();
  const int64_t units = sizes.units;
  const T* params = context.input(kParams).data<T>();
  Tensor& h = context.output(1);
  TROUPE_ASSIGN_OR_RETURN(Tensor terms, ZeroRows(context, sizes.rows(), width));
  for (int64_t step = sizes.steps - 1; step >= 0; --step) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    for (int64_t item = 0; item < sizes.batch; ++item) {
      const int64_t row = sizes.RowOf(step, item);
      const RnnStep<T> one =
          StepAt<T>(sizes, tape, row, item, h, context.output(2));
      if (sizes.IsPadding(step, item)) {
        std::fill_n(one.gates, width, 0);
      } else {
        one.Backward(output_gradient + row * units,
                     terms.data<T>() + row * width);
      }
    }
    Multiply<T>(context.device(),
                {sizes.batch,
                 units,
                 width,
                 {terms.data<T>() + sizes.RowOf(step, 0) * width,
                  sizes.RowOf(0, 1) * width, 1},
                 {params + sizes.state_weights(), units, 1},
                 h.data<T>(),
                 units,
                 h.data<T>()});
  }
  Multiply<T>(context.device(), {sizes.rows(),
                                 sizes.inputs,
                                 width,
                                 {tape.gates.data<T>(), width, 1},
                                 {params, sizes.inputs, 1},
                                 context.output(0).data<T>(),
                                 sizes.inputs});
  T* out = context.output(3).data<T>();
  AddWeightGradients(context, tape.gates, context.input(kSequence).data<T>(),
                     sizes.inputs, out, out + sizes.input_bias());
  AddWeightGradients<T>(context, terms, tape.h_before.data<T>(), units,
                        out + sizes.state_weights(), out + sizes.state_bias());
  return absl::OkStatus();
}

class CudnnKernel final : public Kernel {
 public:
  CudnnKernel(KernelSetup& setup, bool is_gradient)
      : is_gradient_(is_gradient),
        has_lengths_(setup.op.ends_with("V3")),
        is_lstm_(setup.attrs.String("rnn_mode") == "lstm"),
        time_major_(!has_lengths_ || setup.attrs.Bool("time_major")) {
    const auto allow = [&](const char* attr, absl::string_view one,
                           absl::string_view other) {
      const std::string value = setup.attrs.String(attr);
      if (value != one && value != other)
        setup.Fail(Unimplemented(attr, " '", value, "' is not supported"));
    };
    allow("rnn_mode", "lstm", "gru");
    allow("input_mode", "linear_input", "linear_input");
    allow("direction", "unidirectional", "unidirectional");
    if (has_lengths_ && setup.attrs.Int("num_proj") != 0)
      setup.Fail(Unimplemented("num_proj must be 0"));
    // Dropout lies between layers, so one layer has none.
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const RnnSizes sizes, ReadRnnSizes(context));
    TROUPE_ASSIGN_OR_RETURN(Tensor h, StateFrom(context, kFirstH, true));
    TROUPE_ASSIGN_OR_RETURN(Tensor c, StateFrom(context, kFirstC, is_lstm_));
    const Tensor& x = context.input(kSequence);
    const Shape output_shape = {x.dim(0), x.dim(1), sizes.units};
    // The forward op's three results come between.
    const int gradients = kLengths + (has_lengths_ ? 1 : 0) + 3;
    if (is_gradient_) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(gradients), output_shape,
                                         "output_backprop"));
      TROUPE_ASSIGN_OR_RETURN(context.output(1),
                              StateFrom(context, gradients + 1, true));
      TROUPE_ASSIGN_OR_RETURN(context.output(2),
                              StateFrom(context, gradients + 2, is_lstm_));
      TROUPE_RETURN_IF_ERROR(SetZeros(context, 0, x.shape()));
      TROUPE_RETURN_IF_ERROR(
          SetZeros(context, 3, context.input(kParams).shape()));
    } else {
      TROUPE_RETURN_IF_ERROR(SetZeros(context, 0, output_shape));
      // Nothing is reserved, since the gradient runs the layer again.
      for (int i = 3; i < context.num_outputs(); ++i)
        TROUPE_RETURN_IF_ERROR(SetZeros(context, i, {0}));
    }
    return Dispatch(FloatTypes(), x.dtype(), [&]<typename T>() {
      RnnTape tape;
      TROUPE_RETURN_IF_ERROR(
          RunRnn<T>(context, sizes, tape, h, c,
                    is_gradient_ ? nullptr : context.output(0).data<T>()));
      if (is_gradient_)
        return RunRnnBackward(context, sizes, tape,
                              context.input(gradients).data<T>());
      context.SetOutput(1, h);
      context.SetOutput(2, c);
      return absl::OkStatus();
    });
  }

 private:
  static absl::Status SetZeros(KernelContext& context, int index,
                               const Shape& shape) {
    TROUPE_ASSIGN_OR_RETURN(Tensor * zeros,
                            context.AllocateOutput(index, shape));
    SetZero(*zeros);
    return absl::OkStatus();
  }

  // A copy of an input that is laid out as the state. A GRU has a scalar zero
  // in the place of a cell.
  static absl::StatusOr<Tensor> StateFrom(const KernelContext& context,
                                          int index, bool exists) {
    const Tensor& given = context.input(index);
    const Shape shape = exists ? context.input(kFirstH).shape() : Shape();
    if (exists)
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(given, shape, "each state and its gradient"));
    TROUPE_ASSIGN_OR_RETURN(Tensor state,
                            context.Allocate(given.dtype(), shape));
    SetZero(state);
    if (exists) TROUPE_RETURN_IF_ERROR(ConvertElements(given, state));
    return state;
  }

  absl::StatusOr<RnnSizes> ReadRnnSizes(const KernelContext& context) const {
    const Tensor& x = context.input(kSequence);
    const Tensor& h = context.input(kFirstH);
    TROUPE_RETURN_IF_ERROR(ExpectRank(x, 3, "input"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(h, 3, "input_h"));
    const int time_axis = time_major_ ? 0 : 1;
    RnnSizes sizes = {is_lstm_,         time_major_,
                      x.dim(time_axis), x.dim(1 - time_axis),
                      x.dim(2),         h.dim(2)};
    constexpr int64_t kLargest = 1 << 28;  // So that no product overflows.
    if (h.dim(1 - time_axis) != sizes.batch ||
        std::max({sizes.steps, sizes.batch, sizes.inputs, sizes.units}) >
            kLargest) {
      return InvalidArgument("input of shape ", x.shape(),
                             " does not suit input_h of shape ", h.shape());
    }
    if (h.dim(time_axis) != 1)
      return Unimplemented("input_h has ", h.dim(time_axis),
                           " layers, and only one is supported");
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(kParams),
                                       {sizes.state_bias() + sizes.width()},
                                       "params"));
    if (!has_lengths_) return sizes;
    const Tensor& lengths = context.input(kLengths);
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(lengths, {sizes.batch}, "sequence_lengths"));
    for (int32_t length : lengths.flat<int32_t>()) {
      if (length < 1 || length > sizes.steps)
        return InvalidArgument("a sequence's length, ", length,
                               ", is outside [1, ", sizes.steps, "]");
    }
    sizes.lengths = lengths.data<int32_t>();
    return sizes;
  }

  const bool is_gradient_;
  const bool has_lengths_;
  const bool is_lstm_;
  const bool time_major_;
};

}  // namespace

void AddCudnnKernels(KernelRegistry& kernels) {
  for (const std::string version : {"", "V2", "V3"}) {
    kernels.Add("CudnnRNN" + version, Widened(KernelOf<CudnnKernel>(false)));
    kernels.Add("CudnnRNNBackprop" + version,
                Widened(KernelOf<CudnnKernel>(true)));
  }
}

}  // namespace troupe
