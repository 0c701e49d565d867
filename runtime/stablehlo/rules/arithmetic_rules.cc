// Ops that work element by element. Where a formula has a choice, as for a NaN
// or a zero, it is the one that the host's kernel makes.
#include <cmath>
#include <limits>

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

constexpr double kSeluScale = 1.0507009873554804934;
constexpr double kSeluScaledAlpha = 1.7580993408473768599;

using OfOne = std::function<Value(Value)>;
using OfTwo = std::function<Value(Value, Value)>;

Rule Function(OfOne function) {
  return {[function = std::move(function)](OpContext& op) {
            return op.Give(function(op.In(0)));
          },
          /*widens=*/true};
}

Rule Function(OfTwo function) {
  return {[function = std::move(function)](OpContext& op) {
            return op.Give(function(op.In(0), op.In(1)));
          },
          /*widens=*/true};
}

// A gradient's two inputs are floats, and are not broadcast.
Rule Gradient(OfTwo function) {
  return {[function = std::move(function)](OpContext& op) {
            TROUPE_REQUIRE(op.In(0).type() == op.In(1).type() &&
                           IsFloating(op.output_type()));
            return op.Give(function(op.In(0), op.In(1)));
          },
          /*widens=*/true};
}

Value ZeroWhere(Value condition, Value x) {
  return Select(condition, Number(x, 0), x);
}

Value Floor(Value x) { return FloatFunction("stablehlo.floor", x); }
Value Log1p(Value x) { return FloatFunction("stablehlo.log_plus_one", x); }
Value Remainder(Value x, Value y) { return Binary("remainder", x, y); }
Value Sigmoid(Value x) { return 1 / (Exp(-x) + 1); }

// Whether truncation, which left `remainder`, rounded the quotient up.
Value RoundedUp(Value remainder, Value divisor) {
  return ~IsZero(remainder) & Unequal(remainder > 0, divisor > 0);
}

Rule Division(OfTwo function) {
  return {[function = std::move(function)](OpContext& op) {
            const Value x = op.In(0);
            const Value y = op.In(1);
            if (!IsFloating(y.dtype()) && x.size() > 0) op.Check(~IsZero(y));
            return op.Give(function(x, y));
          },
          /*widens=*/true};
}

absl::Status Power(OpContext& op) {
  const Value base = op.In(0);
  const Value exponent = op.In(1);
  if (IsFloating(base.dtype())) return op.Give(Binary("power", base, exponent));
  // XLA looks only at an integer exponent's lowest bits.
  constexpr int kMostExponent = 64;
  op.CheckIndices(exponent, kMostExponent);
  return op.Give(Binary("power", base, exponent));
}

absl::Status Clip(OpContext& op) {
  for (const int bound : {1, 2})
    TROUPE_REQUIRE(op.In(bound).rank() == 0 ||
                   op.In(bound).shape() == op.In(0).shape());
  return op.Give(Max(Min(op.In(0), op.In(2)), op.In(1)));
}

// A float out of an integer's range gives what it does on x86.
absl::Status Cast(OpContext& op) {
  const Value x = op.In(0);
  const DType dtype = op.output_type();
  TROUPE_REQUIRE(!op.attrs().Bool("Truncate"));
  if (dtype == DType::kBool) return op.Give(~IsZero(x));
  if (dtype == DType::kHalf || dtype == DType::kBfloat16)
    return op.Give(Convert(x, DType::kFloat));
  if (!IsFloating(x.dtype()) || IsFloating(dtype))
    return op.Give(Convert(x, dtype));
  const bool is_short = ElementSize(dtype) < 4 || dtype == DType::kInt32;
  const DType wide = is_short ? DType::kInt32 : DType::kInt64;
  const Value fits = Abs(x) < (is_short ? 0x1p31 : 0x1p63);
  if (dtype == DType::kUint64) op.Check(fits);
  const Value lowest = Identity(op.builder(), Arithmetic::kMaximum, wide);
  return op.Give(Convert(Select(fits, Convert(x, wide), lowest), dtype));
}

// The old Select takes a vector of conditions along the first axis.
absl::Status SelectRows(OpContext& op) {
  Value condition = op.In(0);
  const Value x = op.In(1);
  TROUPE_REQUIRE(x.shape() == op.In(2).shape());
  if (condition.rank() == 1 && x.rank() > 1) {
    TROUPE_REQUIRE(condition.dim(0) == x.dim(0));
    condition = BroadcastAlong(condition, x.shape(), {0});
  }
  TROUPE_REQUIRE(condition.rank() == 0 || condition.shape() == x.shape());
  return op.Give(Select(condition, x, op.In(2)));
}

absl::Status BiasAdd(OpContext& op) {
  const Value x = op.In(0);
  const int axis =
      op.attrs().String("data_format") == "NCHW" ? 1 : x.rank() - 1;
  TROUPE_REQUIRE(x.rank() >= 2 && op.In(1).shape() == Shape{x.dim(axis)});
  return op.Give(x + BroadcastAlong(op.In(1), x.shape(), {axis}));
}

absl::Status Shift(OpContext& op, bool left) {
  const Value x = op.In(0);
  const Value by =
      Min(Max(op.In(1), Number(x, 0)),
          Number(x, 8.0 * static_cast<int>(ElementSize(x.dtype())) - 1));
  const bool is_signed = !IsUnsigned(x.dtype());
  return op.Give(Binary(left        ? "shift_left"
                        : is_signed ? "shift_right_arithmetic"
                                    : "shift_right_logical",
                        x, by));
}

void AddBasicRules(Rules& rules) {
  for (const auto& [ops, name] : {std::pair("Mul", "multiply"),
                                  {"Maximum", "maximum"},
                                  {"Minimum", "minimum"},
                                  {"Atan2", "atan2"},
                                  {"BitwiseXor", "xor"},
                                  {"LogicalOr BitwiseOr", "or"}})
    rules.Add(ops, Function([name = name](Value x, Value y) {
                return Binary(name, x, y);
              }));
  for (const auto& [ops, direction] : {std::pair("Equal", "EQ"),
                                       {"NotEqual", "NE"},
                                       {"Less", "LT"},
                                       {"LessEqual", "LE"},
                                       {"Greater", "GT"},
                                       {"GreaterEqual", "GE"}})
    rules.Add(ops, Function([direction = direction](Value x, Value y) {
                return Compare(direction, x, y);
              }));
  rules.Add("Add AddV2", Function([](Value x, Value y) { return x + y; }));
  rules.Add("Sub", Function([](Value x, Value y) { return x - y; }));
  rules.Add("LogicalAnd BitwiseAnd",
            Function([](Value x, Value y) { return x & y; }));
  rules.Add("LogicalNot Invert", Function([](Value x) { return ~x; }));
  rules.Add("Neg", Function([](Value x) { return -x; }));
  rules.Add("Abs", Function(Abs));
  rules.Add("Sign", Function([](Value x) {
              return Select(IsZero(x), Number(x, 0), Unary("sign", x));
            }));
  rules.Add("Square", Function([](Value x) { return x * x; }));
  rules.Add("SquaredDifference", Function([](Value x, Value y) {
              const Value difference = x - y;
              return difference * difference;
            }));
  rules.Add("LeftShift", {[](OpContext& op) { return Shift(op, true); }});
  rules.Add("RightShift", {[](OpContext& op) { return Shift(op, false); }});
  rules.Add("Pow", {Power, true});
  rules.Add("ClipByValue", {Clip});
  rules.Add("Cast", {Cast, true});
  rules.Add("Bitcast", {[](OpContext& op) {
              return op.Give(Bitcast(op.In(0), op.output_type()));
            }});
  rules.Add("Select", {SelectRows});
  rules.Add("SelectV2", {[](OpContext& op) {
              return op.Give(Select(op.In(0), op.In(1), op.In(2)));
            }});
  rules.Add("BiasAdd BiasAddV1", {BiasAdd, true});
}

void AddDivisionRules(Rules& rules) {
  rules.Add("Div RealDiv", Division([](Value x, Value y) { return x / y; }));
  rules.Add("TruncateDiv", Division([](Value x, Value y) {
              const Value exact = x / y;
              return IsFloating(x.dtype())
                         ? Select(exact < 0, -Floor(-exact), Floor(exact))
                         : exact;
            }));
  rules.Add("Mod TruncateMod", Division(Remainder));
  rules.Add("FloorMod", Division([](Value x, Value y) {
              const Value remainder = Remainder(x, y);
              return Select(RoundedUp(remainder, y), remainder + y, remainder);
            }));
  rules.Add(
      "FloorDiv", Division([](Value x, Value y) {
        if (!IsFloating(x.dtype()))
          return x / y - Convert(RoundedUp(Remainder(x, y), y), x.dtype());
        // XLA would multiply by the reciprocal of a divisor that it knows,
        // which can fall just short of a whole quotient.
        const Value wide = BroadcastTo(y, (x / y).shape());
        return Floor(x / x.builder().Emit("stablehlo.optimization_barrier",
                                          {wide}, wide.type()));
      }));
  rules.Add("DivNoNan", Function([](Value x, Value y) {
              return ZeroWhere(IsZero(y), x / y);
            }));
  rules.Add("MulNoNan", Function([](Value x, Value y) {
              return ZeroWhere(IsZero(y), x * y);
            }));
  rules.Add("Xdivy", Function([](Value x, Value y) {
              return ZeroWhere(IsZero(x), x / y);
            }));
  rules.Add("Xlogy", Function([](Value x, Value y) {
              return ZeroWhere(IsZero(x), x * Log(y));
            }));
  rules.Add("Xlog1py", Function([](Value x, Value y) {
              return ZeroWhere(IsZero(x), x * Log1p(y));
            }));
  rules.Add("Reciprocal Inv", Function([](Value x) {
              return IsFloating(x.dtype()) ? 1 / x : Misfit(x);
            }));
}

void AddFloatRules(Rules& rules) {
  for (const auto& [ops, name] : {std::pair("Ceil", "stablehlo.ceil"),
                                  {"Cos", "stablehlo.cosine"},
                                  {"Exp", "stablehlo.exponential"},
                                  {"Expm1", "stablehlo.exponential_minus_one"},
                                  {"Floor", "stablehlo.floor"},
                                  {"Log", "stablehlo.log"},
                                  {"Log1p", "stablehlo.log_plus_one"},
                                  {"Rsqrt", "stablehlo.rsqrt"},
                                  {"Sin", "stablehlo.sine"},
                                  {"Sqrt", "stablehlo.sqrt"},
                                  {"Tan", "stablehlo.tan"},
                                  {"Tanh", "stablehlo.tanh"},
                                  {"Acos", "chlo.acos"},
                                  {"Acosh", "chlo.acosh"},
                                  {"Asin", "chlo.asin"},
                                  {"Asinh", "chlo.asinh"},
                                  {"Atan", "chlo.atan"},
                                  {"Atanh", "chlo.atanh"},
                                  {"Cosh", "chlo.cosh"},
                                  {"Erf", "chlo.erf"},
                                  {"Erfc", "chlo.erfc"},
                                  {"Lgamma", "chlo.lgamma"},
                                  {"Sinh", "chlo.sinh"}})
    rules.Add(ops, Function([name = name](Value x) {
                return FloatFunction(name, x);
              }));
  rules.Add("Round Rint", Function([](Value x) {
              return IsFloating(x.dtype())
                         ? FloatFunction("stablehlo.round_nearest_even", x)
                         : x;
            }));
  rules.Add("IsFinite", Function(IsFinite));
  rules.Add("IsNan", Function([](Value x) { return Unequal(x, x); }));
  rules.Add("IsInf",
            Function([](Value x) { return ~IsFinite(x) & Equal(x, x); }));
  rules.Add("SqrtGrad", Gradient([](Value y, Value dy) {
              return ZeroWhere(IsZero(dy), dy / 2 / y);
            }));
  rules.Add("RsqrtGrad", Gradient([](Value y, Value dy) {
              return ZeroWhere(IsZero(dy), dy * y / -2 * (y * y));
            }));
  rules.Add("ReciprocalGrad InvGrad", Gradient([](Value y, Value dy) {
              return ZeroWhere(IsZero(dy), -dy * y * y);
            }));
  rules.Add("TanhGrad",
            Gradient([](Value y, Value dy) { return dy * (1 - y * y); }));
}

void AddActivationRules(Rules& rules) {
  rules.Add("Relu", Function([](Value x) { return Max(x, Number(x, 0)); }));
  rules.Add("ReluGrad", Gradient([](Value dy, Value x) {
              return dy * Convert(x > 0, x.dtype());
            }));
  rules.Add("Relu6", Function([](Value x) {
              return Min(Max(x, Number(x, 0)), Number(x, 6));
            }));
  rules.Add("Relu6Grad", Gradient([](Value dy, Value x) {
              return dy * Convert((x > 0) & (x < 6), x.dtype());
            }));
  rules.Add(
      "LeakyRelu LeakyReluGrad",
      {[](OpContext& op) {
         const Value x = op.In(op.num_inputs() - 1);
         const Value passed = op.In(0);
         TROUPE_REQUIRE(IsFloating(x.dtype()) && x.type() == passed.type());
         return op.Give(
             Select(x > 0, passed, passed * op.attrs().Float("alpha")));
       },
       true});
  rules.Add("Sigmoid", Function(Sigmoid));
  rules.Add("SigmoidGrad",
            Gradient([](Value y, Value dy) { return dy * y * (1 - y); }));
  rules.Add("Softplus", Function([](Value x) {
              return Max(x, Number(x, 0)) + Log1p(Exp(-Abs(x)));
            }));
  rules.Add("SoftplusGrad",
            Gradient([](Value dy, Value x) { return dy * Sigmoid(x); }));
  rules.Add("Softsign", Function([](Value x) {
              return IsFloating(x.dtype()) ? x / (Abs(x) + 1) : Misfit(x);
            }));
  rules.Add("SoftsignGrad", Gradient([](Value dy, Value x) {
              const Value divisor = Abs(x) + 1;
              return dy / (divisor * divisor);
            }));
  rules.Add("Elu",
            Function([](Value x) { return Select(x < 0, Exp(x) - 1, x); }));
  rules.Add("EluGrad", Gradient([](Value dy, Value y) {
              return Select(y < 0, dy * (y + 1), dy);
            }));
  rules.Add("Selu", Function([](Value x) {
              return Select(x < 0, (Exp(x) - 1) * kSeluScaledAlpha,
                            x * kSeluScale);
            }));
  rules.Add("SeluGrad", Gradient([](Value dy, Value y) {
              return dy *
                     Select(y < 0, y + kSeluScaledAlpha, Number(y, kSeluScale));
            }));
}

}  // namespace

void AddArithmeticRules(Rules& rules) {
  AddBasicRules(rules);
  AddDivisionRules(rules);
  AddFloatRules(rules);
  AddActivationRules(rules);
}

}  // namespace troupe::hlo
