// The optimizers' fused updates. Keras 3 writes its own out as plain ops.
#include <set>

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// One step, on whole variables or on some of their rows.
struct Step {
  std::vector<Value> variables;  // The weights, and then their slots.
  std::vector<Value> scalars;    // In the order of the op's inputs.
  Value gradient;
  const Attributes& attrs;
};

// Moves a running mean by `weight` of the way to `sample`.
Value Blend(Value& mean, Value sample, Value weight) {
  return mean = mean + (sample - mean) * weight;
}

void Descend(Step& step, Value change) {
  step.variables[0] = step.variables[0] - change;
}

void GradientDescent(Step& step) {
  Descend(step, step.gradient * step.scalars[0]);
}

void Momentum(Step& step) {
  const Value momentum = step.scalars[1];
  const Value velocity = step.variables[1] =
      step.variables[1] * momentum + step.gradient;
  Descend(step,
          (step.attrs.Bool("use_nesterov") ? step.gradient + velocity * momentum
                                           : velocity) *
              step.scalars[0]);
}

void KerasMomentum(Step& step) {
  const auto accelerated = [&](Value velocity) {
    return velocity * step.scalars[1] - step.gradient * step.scalars[0];
  };
  const Value velocity = step.variables[1] = accelerated(step.variables[1]);
  Descend(step, -(step.attrs.Bool("use_nesterov") ? accelerated(velocity)
                                                  : velocity));
}

// With a fourth variable, it is AMSGrad.
void Adam(Step& step) {
  const std::vector<Value>& scalars = step.scalars;
  const Value gradient = step.gradient;
  const Value rate = scalars[2] * Sqrt(1 - scalars[1]) / (1 - scalars[0]);
  Value direction = Blend(step.variables[1], gradient, 1 - scalars[3]);
  Value square = Blend(step.variables[2], gradient * gradient, 1 - scalars[4]);
  if (step.variables.size() > 3)
    square = step.variables[3] =
        Select(step.variables[3] < square, square, step.variables[3]);
  if (step.attrs.Bool("use_nesterov"))
    Blend(direction, gradient, 1 - scalars[3]);
  Descend(step, direction * rate / (Sqrt(square) + scalars[5]));
}

void AdaMax(Step& step) {
  const std::vector<Value>& scalars = step.scalars;
  const Value direction =
      Blend(step.variables[1], step.gradient, 1 - scalars[2]);
  const Value peak = step.variables[2] =
      Max(scalars[3] * step.variables[2], Abs(step.gradient));
  Descend(step,
          scalars[1] / (1 - scalars[0]) * (direction / (peak + scalars[4])));
}

// The first version has no epsilon.
void Adagrad(Step& step) {
  Value& squares = step.variables[1];
  if (step.attrs.Bool("update_slots"))
    squares = squares + step.gradient * step.gradient;
  const Value scale =
      step.scalars.size() > 1 ? Sqrt(squares) + step.scalars[1] : Sqrt(squares);
  Descend(step, step.gradient * step.scalars[0] / scale);
}

void Adadelta(Step& step) {
  const Value weight = 1 - step.scalars[1];
  const Value epsilon = step.scalars[2];
  const Value square =
      Blend(step.variables[1], step.gradient * step.gradient, weight);
  const Value change =
      Sqrt((step.variables[2] + epsilon) / (square + epsilon)) * step.gradient;
  Descend(step, change * step.scalars[0]);
  Blend(step.variables[2], change * change, weight);
}

// With a fourth variable, it is centred.
void RmsProp(Step& step) {
  const Value gradient = step.gradient;
  const Value weight = 1 - step.scalars[1];
  const bool is_centred = step.variables.size() > 3;
  Value variance =
      Blend(step.variables[is_centred ? 2 : 1], gradient * gradient, weight);
  if (is_centred) {
    const Value mean = Blend(step.variables[1], gradient, weight);
    variance = variance - mean * mean;
  }
  Value& velocity = step.variables.back();
  velocity = velocity * step.scalars[2] +
             gradient * step.scalars[0] / Sqrt(variance + step.scalars[3]);
  Descend(step, velocity);
}

// The host updates a row twice if it is named twice, so a run may name none so.
void CheckDistinct(const OpContext& op, Value places, int64_t rows) {
  const Value ones =
      BroadcastTo(op.builder().Integer(DType::kInt32, 1), {places.dim(0)});
  op.Check(Scatter(Arithmetic::kAdd,
                   Zeros(op.builder(), {DType::kInt32, {rows}}), places,
                   ones) < 2);
}

absl::Status Apply(OpContext& op, void (*update)(Step&)) {
  const Node& node = op.node();
  const DType dtype = op.attrs().Type("T");
  const std::optional<int> indices = node.InputNamed("indices");
  const int gradient = node.InputNamed("grad").value_or(op.num_inputs() - 1);
  TROUPE_REQUIRE(IsFloating(dtype));
  Step step = {.gradient = op.In(gradient), .attrs = op.attrs()};
  std::set<int> distinct;
  for (int input = 0; input < op.num_inputs(); ++input) {
    const PortType type = node.input_types[input];
    if (type.is_ref || type.dtype == DType::kResource) {
      TROUPE_ASSIGN_OR_RETURN(step.variables.emplace_back(),
                              op.Read(input, dtype));
      TROUPE_REQUIRE(step.variables.back().type() == step.variables[0].type() &&
                     distinct.insert(op.As<Handle>(input)->variable).second);
    } else if (input != gradient && input != indices) {
      TROUPE_REQUIRE(step.scalars.emplace_back(op.In(input)).rank() == 0);
    }
  }
  const std::vector<Value> whole = step.variables;
  Value places;
  if (indices) {
    TROUPE_REQUIRE(op.In(*indices).rank() == 1 && whole[0].rank() > 0);
    places = Reshape(op.Indices(*indices), {op.In(*indices).dim(0), 1});
    op.CheckIndices(places, whole[0].dim(0));
    places = op.WithoutPadding(places);
    CheckDistinct(op, places, whole[0].dim(0));
    for (Value& variable : step.variables)
      variable = Gather(variable, places, {0}, Axes(1, variable.rank()));
  }
  TROUPE_REQUIRE(step.gradient.type() == step.variables[0].type());
  update(step);
  for (int i = 0; i < std::ssize(whole); ++i)
    TROUPE_RETURN_IF_ERROR(op.Write(
        i, places
               ? Scatter(Arithmetic::kNone, whole[i], places, step.variables[i])
               : step.variables[i]));
  return absl::OkStatus();
}

}  // namespace

void AddOptimizerRules(Rules& rules) {
  const auto add = [&](const char* ops, void (*update)(Step&)) {
    rules.Add(ops, {[=](OpContext& op) { return Apply(op, update); }, true});
  };
  add("ApplyGradientDescent ResourceApplyGradientDescent", GradientDescent);
  add("ApplyMomentum ResourceApplyMomentum ResourceSparseApplyMomentum "
      "SparseApplyMomentum",
      Momentum);
  add("ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum",
      KerasMomentum);
  add("ApplyAdam ResourceApplyAdam ResourceApplyAdamWithAmsgrad", Adam);
  add("ApplyAdaMax ResourceApplyAdaMax", AdaMax);
  add("ApplyAdagrad ApplyAdagradV2 ResourceApplyAdagrad ResourceApplyAdagradV2 "
      "ResourceSparseApplyAdagrad ResourceSparseApplyAdagradV2 "
      "SparseApplyAdagrad SparseApplyAdagradV2",
      Adagrad);
  add("ApplyAdadelta ResourceApplyAdadelta ResourceSparseApplyAdadelta "
      "SparseApplyAdadelta",
      Adadelta);
  add("ApplyCenteredRMSProp ApplyRMSProp ResourceApplyCenteredRMSProp "
      "ResourceApplyRMSProp ResourceSparseApplyCenteredRMSProp "
      "ResourceSparseApplyRMSProp SparseApplyCenteredRMSProp "
      "SparseApplyRMSProp",
      RmsProp);
}

}  // namespace troupe::hlo
