// Whole LSTM and GRU cells as single ops, and their gradients.
#include <algorithm>
#include <array>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/nn/nn_kernels.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {
namespace {

struct CellSizes {
  int64_t batch;
  int64_t inputs;
  int64_t cells;
};

// `x` is [..., batch, inputs] and `h_prev` is [batch, cells].
absl::StatusOr<CellSizes> ReadSizes(const Tensor& x, int x_rank,
                                    const Tensor& h_prev) {
  if (x.dtype() != DType::kFloat) return UnsupportedType(x.dtype());
  TROUPE_RETURN_IF_ERROR(ExpectRank(x, x_rank, "x"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(h_prev, 2, "h_prev"));
  const CellSizes sizes{x.dim(x_rank - 2), x.dim(x_rank - 1), h_prev.dim(1)};
  if (h_prev.dim(0) != sizes.batch ||
      std::max(sizes.inputs, sizes.cells) > INT32_MAX) {
    return InvalidArgument("x of shape ", x.shape(),
                           " does not suit h_prev of shape ", h_prev.shape());
  }
  return sizes;
}

// The affine map from an input and a state to some gates.
struct GateLayer {
  absl::Status Check() const {
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(weights, {sizes.inputs + sizes.cells, gates * sizes.cells},
                    "the weights"));
    return ExpectShape(bias, {gates * sizes.cells}, "the bias");
  }

  // out = activation([x, h] * weights + bias)
  void Apply(const CpuDevice& device, const float* x, const float* h,
             Activation activation, float* out) const {
    const int64_t width = gates * sizes.cells;
    const float* matrix = weights.data<float>();
    Multiply<float>(device, {sizes.batch,
                             width,
                             sizes.inputs,
                             {x, sizes.inputs, 1},
                             {matrix, width, 1},
                             out,
                             width});
    Multiply<float>(device, {sizes.batch,
                             width,
                             sizes.cells,
                             {h, sizes.cells, 1},
                             {matrix + sizes.inputs * width, width, 1},
                             out,
                             width,
                             out,
                             bias.data<float>(),
                             activation});
  }

  // Adds to `x_grad` what `rows` rows of the gates' gradient give it.
  void BackToInput(const CpuDevice& device, int64_t rows, const float* gradient,
                   float* x_grad) const {
    const int64_t width = gates * sizes.cells;
    Multiply<float>(device, {rows,
                             sizes.inputs,
                             width,
                             {gradient, width, 1},
                             {weights.data<float>(), 1, width},
                             x_grad,
                             sizes.inputs,
                             x_grad});
  }

  // h_grad = addend + what the gates' gradient gives the state
  void BackToState(const CpuDevice& device, const float* gradient,
                   float* h_grad, const float* addend = nullptr) const {
    const int64_t width = gates * sizes.cells;
    Multiply<float>(device,
                    {sizes.batch,
                     sizes.cells,
                     width,
                     {gradient, width, 1},
                     {weights.data<float>() + sizes.inputs * width, 1, width},
                     h_grad,
                     sizes.cells,
                     addend});
  }

  CellSizes sizes;
  int64_t gates;
  const Tensor& weights;
  const Tensor& bias;
};

struct LstmInputs {
  // After the number of steps, if there is one.
  enum Input : uint8_t {
    kX,
    kCsPrev,
    kHPrev,
    kWeights,
    kWci,
    kWcf,
    kWco,
    kBias
  };
};

absl::StatusOr<int64_t> ReadSteps(const Tensor& count, const Tensor& x) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t steps, ReadInt(count, "seq_len_max"));
  if (steps >= 0 && steps <= x.dim(0)) return steps;
  return InvalidArgument("seq_len_max ", steps, " is outside [0, ", x.dim(0),
                         "]");
}

// LSTMBlockCell takes one step; BlockLSTM, whose first input is the number of
// steps, takes several.
class LstmKernel final : public Kernel, LstmInputs {
 public:
  explicit LstmKernel(KernelSetup& setup)
      : is_sequence_(setup.op != "LSTMBlockCell"),
        forget_gate_(setup.op == "BlockLSTMV2" ? 1 : 2),
        forget_bias_(setup.attrs.Float("forget_bias")),
        cell_clip_(setup.attrs.Float("cell_clip")),
        use_peephole_(setup.attrs.Bool("use_peephole")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = In(context, kX);
    TROUPE_ASSIGN_OR_RETURN(
        const CellSizes sizes,
        ReadSizes(x, is_sequence_ ? 3 : 2, In(context, kHPrev)));
    const GateLayer layer{sizes, 4, In(context, kWeights), In(context, kBias)};
    TROUPE_RETURN_IF_ERROR(layer.Check());
    Shape shape = {sizes.batch, sizes.cells};
    TROUPE_RETURN_IF_ERROR(ExpectShape(In(context, kCsPrev), shape, "cs_prev"));
    for (Input peephole : {kWci, kWcf, kWco}) {
      if (use_peephole_)
        TROUPE_RETURN_IF_ERROR(ExpectShape(In(context, peephole), {sizes.cells},
                                           "each of wci, wcf and wco"));
    }
    int64_t steps = 1;
    if (is_sequence_) {
      TROUPE_ASSIGN_OR_RETURN(steps, ReadSteps(context.input(0), x));
      shape.insert(shape.begin(), x.dim(0));
    }
    for (int output = 0; output < context.num_outputs(); ++output) {
      TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                              context.AllocateOutput(output, shape));
      if (is_sequence_ && steps < x.dim(0)) SetZero(*result);
    }
    return context.output(kH).size() == 0 ? absl::OkStatus()
                                          : TakeSteps(context, layer, steps);
  }

 private:
  enum Output : uint8_t { kI, kCs, kF, kO, kCi, kCo, kH };

  const Tensor& In(const KernelContext& context, Input input) const {
    return context.input(input + (is_sequence_ ? 1 : 0));
  }

  absl::Status TakeSteps(KernelContext& context, const GateLayer& layer,
                         int64_t steps) const {
    const auto [batch, inputs, cells] = layer.sizes;
    TROUPE_ASSIGN_OR_RETURN(Tensor gates,
                            context.Allocate(DType::kFloat, {batch, 4, cells}));
    const float* cs_prev = In(context, kCsPrev).data<float>();
    const float* h_prev = In(context, kHPrev).data<float>();
    for (int64_t step = 0; step < steps; ++step) {
      if (step % 64 == 63) TROUPE_RETURN_IF_ERROR(context.stop().Check());
      layer.Apply(context.device(),
                  In(context, kX).data<float>() + step * batch * inputs, h_prev,
                  Activation::kNone, gates.data<float>());
      const int64_t origin = step * batch * cells;
      for (int64_t row = 0; row < batch; ++row) {
        UpdateRow(context, gates.data<float>() + row * 4 * cells,
                  cs_prev + row * cells, origin + row * cells, cells);
      }
      cs_prev = context.output(kCs).data<float>() + origin;
      h_prev = context.output(kH).data<float>() + origin;
    }
    return absl::OkStatus();
  }

  void UpdateRow(KernelContext& context, const float* gates,
                 const float* cs_prev, int64_t offset, int64_t cells) const {
    const auto out = [&](Output output) {
      return context.output(output).data<float>() + offset;
    };
    const auto open_gate = [&](Output output, int gate, float bias,
                               Input peephole, const float* state) {
      float* values = out(output);
      const float* weights = In(context, peephole).data<float>();
      for (int64_t c = 0; c < cells; ++c)
        values[c] = gates[gate * cells + c] + bias;
      for (int64_t c = 0; use_peephole_ && c < cells; ++c)
        values[c] += state[c] * weights[c];
      TROUPE_FOR_ISA(Activate)(Activation::kSigmoid, values, cells);
      return values;
    };
    const auto squash = [&](Output output, const float* values) {
      std::copy_n(values, cells, out(output));
      TROUPE_FOR_ISA(Activate)(Activation::kTanh, out(output), cells);
      return out(output);
    };
    const float* i = open_gate(kI, 0, 0, kWci, cs_prev);
    const float* f = open_gate(kF, forget_gate_, forget_bias_, kWcf, cs_prev);
    const float* ci = squash(kCi, gates + (3 - forget_gate_) * cells);
    float* cs = out(kCs);
    for (int64_t c = 0; c < cells; ++c)
      cs[c] = i[c] * ci[c] + f[c] * cs_prev[c];
    for (int64_t c = 0; cell_clip_ > 0 && c < cells; ++c)
      cs[c] = std::clamp(cs[c], -cell_clip_, cell_clip_);
    const float* o = open_gate(kO, 3, 0, kWco, cs);
    const float* co = squash(kCo, cs);
    float* h = out(kH);
    for (int64_t c = 0; c < cells; ++c) h[c] = o[c] * co[c];
  }

  const bool is_sequence_;
  const int forget_gate_;  // It and the candidate are gates 1 and 2.
  const float forget_bias_;
  const float cell_clip_;
  const bool use_peephole_;
};

struct GruLayers {
  GateLayer gates;
  GateLayer candidate;
};

// From the first six inputs, which the cell and its gradient share.
absl::StatusOr<GruLayers> ReadGruLayers(const KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const CellSizes sizes,
                          ReadSizes(context.input(0), 2, context.input(1)));
  GruLayers layers = {{sizes, 2, context.input(2), context.input(4)},
                      {sizes, 1, context.input(3), context.input(5)}};
  TROUPE_RETURN_IF_ERROR(layers.gates.Check());
  TROUPE_RETURN_IF_ERROR(layers.candidate.Check());
  return layers;
}

absl::Status GruCell(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const GruLayers layers, ReadGruLayers(context));
  const CellSizes& sizes = layers.gates.sizes;
  const GateLayer& gate_layer = layers.gates;
  const GateLayer& candidate_layer = layers.candidate;
  std::array<float*, 4> outputs{};
  for (int i = 0; i < 4; ++i) {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output, context.AllocateOutput(i, context.input(1).shape()));
    outputs[i] = output->data<float>();
  }
  const int64_t size = context.input(1).size();
  if (size == 0) return absl::OkStatus();
  const auto [reset, update, candidate, h] = outputs;
  const float* x = context.input(0).data<float>();
  const float* h_prev = context.input(1).data<float>();
  const int64_t cells = sizes.cells;

  TROUPE_ASSIGN_OR_RETURN(
      Tensor gates, context.Allocate(DType::kFloat, {sizes.batch, 2, cells}));
  gate_layer.Apply(context.device(), x, h_prev, Activation::kSigmoid,
                   gates.data<float>());
  for (int64_t offset = 0; offset < size; offset += cells) {
    std::copy_n(gates.data<float>() + 2 * offset, cells, reset + offset);
    std::copy_n(gates.data<float>() + 2 * offset + cells, cells,
                update + offset);
  }
  for (int64_t i = 0; i < size; ++i) h[i] = reset[i] * h_prev[i];
  candidate_layer.Apply(context.device(), x, h, Activation::kTanh, candidate);
  for (int64_t i = 0; i < size; ++i)
    h[i] = candidate[i] + update[i] * (h_prev[i] - candidate[i]);
  return absl::OkStatus();
}

// Takes the gradients of one step of an LSTM back through its gates.
struct LstmStepGradient {
  // `cs_grad` becomes that of the state before. `gates` is [batch, 4, cells],
  // and the peepholes' gradients are added to.
  void Compute(const float* cs_prev, const float* h_grad, float* cs_grad,
               float* gates) const {
    const int64_t cells = sizes.cells;
    for (int64_t row = 0; row < sizes.batch; ++row) {
      float* d_i = gates + row * 4 * cells;
      float* d_f = d_i + forget_gate * cells;
      float* d_ci = d_i + (3 - forget_gate) * cells;
      float* d_o = d_i + 3 * cells;
      const int64_t first = row * cells;
#pragma omp simd
      for (int64_t c = 0; c < cells; ++c) {
        const int64_t at = first + c;
        d_o[c] = o[at] * (1 - o[at]) * h_grad[at] * co[at];
        const float d_cs = (1 - co[at] * co[at]) * h_grad[at] * o[at] +
                           cs_grad[at] + d_o[c] * peepholes[2][c];
        d_ci[c] = (1 - ci[at] * ci[at]) * d_cs * i[at];
        d_f[c] = f[at] * (1 - f[at]) * d_cs * cs_prev[at];
        d_i[c] = i[at] * (1 - i[at]) * d_cs * ci[at];
        cs_grad[at] =
            d_cs * f[at] + d_i[c] * peepholes[0][c] + d_f[c] * peepholes[1][c];
      }
      for (int64_t c = 0; peephole_grads[0] != nullptr && c < cells; ++c) {
        peephole_grads[0][c] += d_i[c] * cs_prev[first + c];
        peephole_grads[1][c] += d_f[c] * cs_prev[first + c];
        peephole_grads[2][c] += d_o[c] * cs[first + c];
      }
    }
  }

  void MoveTo(const KernelContext& context, int first_input, int64_t offset) {
    for (const float** values : {&i, &cs, &f, &o, &ci, &co})
      *values = context.input(first_input++).data<float>() + offset;
  }

  CellSizes sizes;
  int forget_gate;
  std::array<const float*, 3> peepholes{};  // Zeros if there are none.
  std::array<float*, 3> peephole_grads{};   // Null if there are none.
  const float* i = nullptr;
  const float* cs = nullptr;
  const float* f = nullptr;
  const float* o = nullptr;
  const float* ci = nullptr;
  const float* co = nullptr;
};

// Its inputs are those of an LstmKernel, that kernel's outputs, and the
// gradients of cs and h. As in TensorFlow, they pass through `cell_clip`.
class LstmGradient final : public Kernel, LstmInputs {
 public:
  explicit LstmGradient(KernelSetup& setup)
      : is_sequence_(setup.op != "LSTMBlockCellGrad"),
        first_(is_sequence_ ? 1 : 0),
        forget_gate_(setup.op == "BlockLSTMGradV2" ? 1 : 2),
        use_peephole_(setup.attrs.Bool("use_peephole")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(first_);
    TROUPE_ASSIGN_OR_RETURN(
        const CellSizes sizes,
        ReadSizes(x, 2 + first_, context.input(first_ + kHPrev)));
    const GateLayer layer{sizes, 4, context.input(first_ + kWeights),
                          context.input(first_ + kBias)};
    TROUPE_RETURN_IF_ERROR(layer.Check());
    Shape shape = {sizes.batch, sizes.cells};
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(first_ + kCsPrev), shape, "cs_prev"));
    if (is_sequence_) shape.insert(shape.begin(), x.dim(0));
    for (int i = first_ + kSaved; i < context.num_inputs(); ++i)
      TROUPE_RETURN_IF_ERROR(ExpectShape(
          context.input(i), shape, "each of the gates, states and gradients"));
    TROUPE_ASSIGN_OR_RETURN(Tensor zeros,
                            context.Allocate(DType::kFloat, {sizes.cells}));
    SetZero(zeros);
    LstmStepGradient step = {sizes, forget_gate_};
    for (int i = 0; i < 3; ++i) {
      const Tensor& weights = context.input(first_ + kWci + i);
      if (use_peephole_)
        TROUPE_RETURN_IF_ERROR(
            ExpectShape(weights, {sizes.cells}, "each of wci, wcf and wco"));
      TROUPE_ASSIGN_OR_RETURN(
          Tensor * gradient,
          context.AllocateOutput((is_sequence_ ? 4 : 2) + i, weights.shape()));
      SetZero(*gradient);
      step.peepholes[i] = (use_peephole_ ? weights : zeros).data<float>();
      if (use_peephole_) step.peephole_grads[i] = gradient->data<float>();
    }
    return is_sequence_ ? OfSequence(context, layer, step)
                        : OfCell(context, step);
  }

 private:
  absl::Status OfCell(KernelContext& context, LstmStepGradient& step) const {
    const int last = context.num_inputs() - 1;
    TROUPE_ASSIGN_OR_RETURN(
        context.output(0),
        context.device().allocator().Copy(context.input(last - 1)));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * gates,
        context.AllocateOutput(1, {step.sizes.batch, 4 * step.sizes.cells}));
    if (gates->size() == 0) return absl::OkStatus();
    step.MoveTo(context, kSaved, 0);
    step.Compute(context.input(kCsPrev).data<float>(),
                 context.input(last).data<float>(),
                 context.output(0).data<float>(), gates->data<float>());
    return absl::OkStatus();
  }

  // Only the state's gradient is needed from step to step. The others are each
  // one product over all steps.
  absl::Status OfSequence(KernelContext& context, const GateLayer& layer,
                          LstmStepGradient& step) const {
    TROUPE_ASSIGN_OR_RETURN(const int64_t steps,
                            ReadSteps(context.input(0), context.input(1)));
    for (const auto& [output, input] : {std::pair<int, int>(0, 0),
                                        {1, kCsPrev},
                                        {2, kHPrev},
                                        {3, kWeights},
                                        {7, kBias}}) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor * gradient,
          context.AllocateOutput(output, context.input(1 + input).shape()));
      SetZero(*gradient);
    }
    const auto [batch, inputs, cells] = layer.sizes;
    const int64_t size = batch * cells;
    const int64_t width = 4 * cells;
    if (steps == 0 || size == 0) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(
        Tensor all_gates,
        context.Allocate(DType::kFloat, {steps, batch, width}));
    const auto in = [&](int index) {
      return context.input(index).data<float>();
    };
    const auto out = [&](int index) {
      return context.output(index).data<float>();
    };
    const int last = context.num_inputs() - 1;
    float* const gates = all_gates.data<float>();
    const CpuDevice& device = context.device();
    for (int64_t t = steps - 1; t >= 0; --t) {
      if (t % 64 == 63) TROUPE_RETURN_IF_ERROR(context.stop().Check());
      for (int64_t at = 0; at < size; ++at) {
        out(1)[at] += in(last - 1)[t * size + at];
        out(2)[at] += in(last)[t * size + at];
      }
      step.MoveTo(context, 1 + kSaved, t * size);
      step.Compute(t > 0 ? step.cs - size : in(1 + kCsPrev), out(2), out(1),
                   gates + 4 * t * size);
      layer.BackToState(device, gates + 4 * t * size, out(2));
    }
    layer.BackToInput(device, steps * batch, gates, out(0));
    const auto add_to_weights = [&](int64_t first_row, int64_t rows,
                                    const float* from, int64_t first_term,
                                    int64_t terms) {
      float* sums = out(3) + first_row * width;
      Multiply<float>(device, {rows,
                               width,
                               terms,
                               {from, 1, rows},
                               {gates + first_term * width, width, 1},
                               sums,
                               width,
                               sums});
    };
    add_to_weights(0, inputs, in(1), 0, steps * batch);
    add_to_weights(inputs, cells, in(1 + kHPrev), 0, batch);
    add_to_weights(inputs, cells, in(last - 2), batch, (steps - 1) * batch);
    for (int64_t row = 0; row < steps * batch; ++row) {
      for (int64_t c = 0; c < width; ++c) out(7)[c] += gates[row * width + c];
    }
    return absl::OkStatus();
  }

  static constexpr int kSaved = kBias + 1;

  const bool is_sequence_;
  const int first_;
  const int forget_gate_;
  const bool use_peephole_;
};

// Gives the gradients of x and h_prev, and of the candidate and of both gates
// before their activations, from which the graph works out the weights'.
absl::Status GruCellGradient(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const GruLayers layers, ReadGruLayers(context));
  const CellSizes& sizes = layers.gates.sizes;
  const GateLayer& gate_layer = layers.gates;
  const GateLayer& candidate_layer = layers.candidate;
  const auto [batch, inputs, cells] = sizes;
  std::array<const float*, 4> given{};
  std::array<float*, 4> outputs{};
  const int64_t widths[] = {inputs, cells, cells, 2 * cells};
  for (int i = 0; i < 4; ++i) {
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(6 + i), {batch, cells},
                                       "each of r, u, c and d_h"));
    given[i] = context.input(6 + i).data<float>();
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(i, {batch, widths[i]}));
    outputs[i] = output->data<float>();
  }
  SetZero(context.output(0));
  if (batch * cells == 0) return absl::OkStatus();
  const auto [reset, update, candidate, d_h] = given;
  const auto [d_x, d_h_prev, d_candidate, d_gates] = outputs;
  const float* h_prev = context.input(1).data<float>();
  for (int64_t i = 0; i < batch * cells; ++i)
    d_candidate[i] =
        d_h[i] * (1 - update[i]) * (1 - candidate[i] * candidate[i]);
  // At first it is the gradient of the state after its reset.
  candidate_layer.BackToState(context.device(), d_candidate, d_h_prev);
  for (int64_t first = 0; first < batch * cells; first += cells) {
    for (int64_t i = first; i < first + cells; ++i) {
      d_gates[first + i] = d_h_prev[i] * h_prev[i] * reset[i] * (1 - reset[i]);
      d_gates[first + cells + i] =
          d_h[i] * (h_prev[i] - candidate[i]) * update[i] * (1 - update[i]);
      d_h_prev[i] = d_h_prev[i] * reset[i] + d_h[i] * update[i];
    }
  }
  gate_layer.BackToState(context.device(), d_gates, d_h_prev, d_h_prev);
  candidate_layer.BackToInput(context.device(), batch, d_candidate, d_x);
  gate_layer.BackToInput(context.device(), batch, d_gates, d_x);
  return absl::OkStatus();
}

}  // namespace

void AddRecurrentKernels(KernelRegistry& kernels) {
  for (const char* op : {"LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"})
    kernels.Add(op, Widened(KernelOf<LstmKernel>()));
  for (const char* op :
       {"LSTMBlockCellGrad", "BlockLSTMGrad", "BlockLSTMGradV2"})
    kernels.Add(op, Widened(KernelOf<LstmGradient>()));
  kernels.Add("GRUBlockCell", Widened(GruCell));
  kernels.Add("GRUBlockCellGrad", Widened(GruCellGradient));
}

}  // namespace troupe
