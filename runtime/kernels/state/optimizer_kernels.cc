// Each optimiser's arithmetic. A rule reads the op's scalars in the order of
// its inputs, then sweeps the elements once.
#include <algorithm>
#include <cmath>
#include <string>
#include <type_traits>

#include "runtime/kernels/state/optimizer.h"
#include "runtime/kernels/state/state_kernels.h"

namespace troupe {
namespace {

// Calls `step(gradient, variable, slots...)` on each element, in vector lanes.
template <typename T, typename Step>
void Sweep(const Update<T>& update, Step step) {
  T* const a = update.variables[0];
  T* const b = update.variables[1];
  T* const c = update.variables[2];
  T* const d = update.variables[3];
  const T* gradient = update.gradient;
  const int64_t count = update.count;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<Step, T, T&>) {
      step(gradient[i], a[i]);
    } else if constexpr (std::is_invocable_v<Step, T, T&, T&>) {
      step(gradient[i], a[i], b[i]);
    } else if constexpr (std::is_invocable_v<Step, T, T&, T&, T&>) {
      step(gradient[i], a[i], b[i], c[i]);
    } else {
      step(gradient[i], a[i], b[i], c[i], d[i]);
    }
  }
}

// As Sweep, with the step that `make_step(option)` gives. The option is a
// constant there, since a branch would keep the loop out of vector lanes.
template <typename T, typename MakeStep>
void SweepWithOption(const Update<T>& update, MakeStep make_step) {
  if (update.option) {
    Sweep(update, make_step(std::true_type()));
  } else {
    Sweep(update, make_step(std::false_type()));
  }
}

template <typename T>
T Sign(T x) {
  return static_cast<T>((x > 0) - (x < 0));
}

// `x` moved towards zero by `amount`, but not past it.
template <typename T>
T Shrink(T x, T amount) {
  return std::copysign(std::max(std::abs(x) - amount, T{0}), x);
}

// Moves a running mean by `weight` of the way to `sample`.
template <typename T>
T Blend(T& mean, T sample, T weight) {
  return mean += (sample - mean) * weight;
}

template <typename T>
void GradientDescent(const Update<T>& update) {
  const T rate = update.scalars[0];
  Sweep(update, [=](T gradient, T& value) { value -= gradient * rate; });
}

template <typename T>
void Momentum(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T momentum = update.scalars[1];
  SweepWithOption(update, [=](auto nesterov) {
    return [=](T gradient, T& value, T& velocity) {
      const T next = velocity = velocity * momentum + gradient;
      value -= (nesterov ? gradient + next * momentum : next) * rate;
    };
  });
}

template <typename T>
void KerasMomentum(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T momentum = update.scalars[1];
  SweepWithOption(update, [=](auto nesterov) {
    return [=](T gradient, T& value, T& velocity) {
      const T next = velocity = velocity * momentum - gradient * rate;
      value += nesterov ? next * momentum - gradient * rate : next;
    };
  });
}

template <typename T>
struct AdamScalars {
  explicit AdamScalars(const std::array<T, kMaxOptimizerScalars>& scalars)
      : rate(scalars[2] * std::sqrt(T{1} - scalars[1]) / (T{1} - scalars[0])),
        mean_weight(T{1} - scalars[3]),
        square_weight(T{1} - scalars[4]),
        epsilon(scalars[5]) {}

  T rate;  // Corrected for the bias of means that start at zero.
  T mean_weight;
  T square_weight;
  T epsilon;
};

template <typename T>
void Adam(const Update<T>& update) {
  const AdamScalars<T> adam(update.scalars);
  SweepWithOption(update, [=](auto nesterov) {
    return [=](T gradient, T& value, T& mean, T& square) {
      const T next = Blend(mean, gradient, adam.mean_weight);
      const T scale =
          std::sqrt(Blend(square, gradient * gradient, adam.square_weight));
      const T direction =
          nesterov ? next + (gradient - next) * adam.mean_weight : next;
      value -= direction * adam.rate / (scale + adam.epsilon);
    };
  });
}

template <typename T>
void AdamWithAmsgrad(const Update<T>& update) {
  const AdamScalars<T> adam(update.scalars);
  Sweep(update, [=](T gradient, T& value, T& mean, T& square, T& peak) {
    const T direction = Blend(mean, gradient, adam.mean_weight);
    const T next = Blend(square, gradient * gradient, adam.square_weight);
    peak = peak < next ? next : T{peak};
    value -= direction * adam.rate / (std::sqrt(peak) + adam.epsilon);
  });
}

template <typename T>
void AdaMax(const Update<T>& update) {
  const T rate = update.scalars[1] / (1 - update.scalars[0]);
  const T mean_weight = 1 - update.scalars[2];
  const T decay = update.scalars[3];
  const T epsilon = update.scalars[4];
  Sweep(update, [=](T gradient, T& value, T& mean, T& peak) {
    const T direction = Blend(mean, gradient, mean_weight);
    peak = std::max(decay * peak, std::abs(gradient));
    value -= rate * (direction / (peak + epsilon));
  });
}

// The first version has no epsilon, which leaves that scalar zero.
template <typename T>
void Adagrad(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T epsilon = update.scalars[1];
  const T weight = update.option ? 1 : 0;
  Sweep(update, [=](T gradient, T& value, T& squares) {
    squares += weight * gradient * gradient;
    value -= gradient * rate / (std::sqrt(squares) + epsilon);
  });
}

// One root serves for both, except that a complex one may have the other sign.
template <typename T>
T RatioOfRoots(T a, T b) {
  return std::is_floating_point_v<T> ? std::sqrt(a / b)
                                     : std::sqrt(a) / std::sqrt(b);
}

template <typename T>
void Adadelta(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T weight = T{1} - update.scalars[1];
  const T epsilon = update.scalars[2];
  Sweep(update, [=](T gradient, T& value, T& square, T& step_square) {
    Blend(square, gradient * gradient, weight);
    const T step =
        RatioOfRoots(step_square + epsilon, square + epsilon) * gradient;
    value -= step * rate;
    Blend(step_square, step * step, weight);
  });
}

template <typename T>
struct RmsPropScalars {
  explicit RmsPropScalars(const std::array<T, kMaxOptimizerScalars>& scalars)
      : rate(scalars[0]),
        weight(T{1} - scalars[1]),
        momentum(scalars[2]),
        epsilon(scalars[3]) {}

  T Accelerate(T& velocity, T gradient, T variance) const {
    return velocity = velocity * momentum +
                      gradient * rate / std::sqrt(variance + epsilon);
  }

  T rate;
  T weight;
  T momentum;
  T epsilon;
};

template <typename T>
void RmsProp(const Update<T>& update) {
  const RmsPropScalars<T> rms(update.scalars);
  Sweep(update, [=](T gradient, T& value, T& square, T& velocity) {
    value -= rms.Accelerate(velocity, gradient,
                            Blend(square, gradient * gradient, rms.weight));
  });
}

template <typename T>
void CenteredRmsProp(const Update<T>& update) {
  const RmsPropScalars<T> rms(update.scalars);
  Sweep(update, [=](T gradient, T& value, T& mean, T& square, T& velocity) {
    Blend(mean, gradient, rms.weight);
    Blend(square, gradient * gradient, rms.weight);
    value -= rms.Accelerate(velocity, gradient, square - mean * mean);
  });
}

template <typename T>
T ProximalStep(T value, T gradient, T rate, T l1, T l2) {
  return Shrink(value - gradient * rate, rate * std::max(l1, T{0})) /
         (1 + l2 * rate);
}

template <typename T>
void ProximalGradientDescent(const Update<T>& update) {
  const auto scalars = update.scalars;
  Sweep(update, [=](T gradient, T& value) {
    value = ProximalStep(value, gradient, scalars[0], scalars[1], scalars[2]);
  });
}

template <typename T>
void ProximalAdagrad(const Update<T>& update) {
  const auto scalars = update.scalars;
  Sweep(update, [=](T gradient, T& value, T& squares) {
    squares += gradient * gradient;
    value = ProximalStep(value, gradient, scalars[0] / std::sqrt(squares),
                         scalars[1], scalars[2]);
  });
}

template <typename T>
void AdagradDualAveraging(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T steps = update.scalars[3];
  const T l1 = std::max(update.scalars[1], T{0}) * steps;
  const T l2 = update.scalars[2] * steps;
  Sweep(update, [=](T gradient, T& value, T& sum, T& squares) {
    sum += gradient;
    squares += gradient * gradient;
    value = -rate * Shrink(sum, l1) / (l2 * rate + std::sqrt(squares));
  });
}

// With the option set, the linear slot is kept multiplied by the rate.
template <typename T>
void FtrlV2(const Update<T>& update) {
  const T rate = update.scalars[0];
  const T gradient_scale = update.option ? rate : 1;
  const T divisor = update.option ? 1 : rate;
  const T l1 = update.scalars[1] * gradient_scale;
  const T l2 = update.scalars[2] * gradient_scale;
  const T shrinkage = update.scalars[3];
  const T exponent = -update.scalars[4];
  const auto sweep_with = [&](auto raise) {
    Sweep(update, [=](T gradient, T& value, T& squares, T& linear) {
      const T before = raise(squares);
      const T after = raise(squares += gradient * gradient);
      linear += (gradient + 2 * shrinkage * value) * gradient_scale -
                (after - before) / divisor * value;
      value = std::abs(linear) > l1
                  ? -Shrink(linear, l1) / (after / divisor + 2 * l2)
                  : 0;
    });
  };
  if (exponent == T{0.5}) {
    sweep_with([](T x) { return std::sqrt(x); });
  } else {
    sweep_with([exponent](T x) { return std::pow(x, exponent); });
  }
}

template <typename T>
void Ftrl(const Update<T>& update) {
  Update<T> unshrunk = update;
  unshrunk.scalars[4] = std::exchange(unshrunk.scalars[3], 0);
  FtrlV2(unshrunk);
}

// Scales each step by what `scale(base, agreement)` makes of whether the
// gradient and its running mean have the same sign.
template <typename T, typename Scale>
void SignAgreement(const Update<T>& update, Scale scale) {
  const auto scalars = update.scalars;
  Sweep(update, [=](T gradient, T& value, T& mean) {
    const T agreement =
        Sign(gradient) * Sign(Blend(mean, gradient, 1 - scalars[3]));
    value -= scalars[0] * scale(scalars[1], scalars[2] * agreement) * gradient;
  });
}

template <typename T>
void AddSign(const Update<T>& update) {
  SignAgreement(update, [](T base, T agreement) { return base + agreement; });
}

template <typename T>
void PowerSign(const Update<T>& update) {
  SignAgreement(update, [](T log_base, T agreement) {
    return std::exp(log_base * agreement);
  });
}

enum Forms { kReference = 1, kSparse = 2 };  // All have a dense resource form.

struct NamedOptimizer {
  const char* name;
  int forms;
  Optimizer optimizer;
};

constexpr int kAll = kReference | kSparse;
constexpr NamedOptimizer kOptimizers[] = {
    {"AdaMax", kReference, {"vvvsssssg", "", AdaMax, AdaMax}},
    {"Adadelta", kAll, {"vvvsssg", "", Adadelta, Adadelta, Adadelta}},
    {"Adagrad", kAll, {"vvsg", "update_slots", Adagrad, Adagrad, Adagrad}},
    {"AdagradDA",
     kAll,
     {"vvvgsssi", "", AdagradDualAveraging, AdagradDualAveraging}},
    {"AdagradV2", kAll, {"vvssg", "update_slots", Adagrad, Adagrad, Adagrad}},
    {"Adam", kReference, {"vvvssssssg", "use_nesterov", Adam, Adam, Adam}},
    {"AdamWithAmsgrad",
     0,
     {"vvvvssssssg", "", AdamWithAmsgrad, AdamWithAmsgrad}},
    {"AddSign", kReference, {"vvssssg", "", AddSign, AddSign}},
    {"CenteredRMSProp",
     kAll,
     {"vvvvssssg", "", CenteredRmsProp, CenteredRmsProp, CenteredRmsProp}},
    {"Ftrl", kAll, {"vvvgpnnm", "multiply_linear_by_lr", Ftrl, Ftrl}},
    {"FtrlV2", kAll, {"vvvgpnnnm", "multiply_linear_by_lr", FtrlV2, FtrlV2}},
    {"GradientDescent",
     kReference,
     {"vsg", "", GradientDescent, GradientDescent, GradientDescent}},
    {"KerasMomentum",
     kSparse,
     {"vvsgs", "use_nesterov", KerasMomentum, KerasMomentum, KerasMomentum}},
    {"Momentum", kAll, {"vvsgs", "use_nesterov", Momentum, Momentum, Momentum}},
    {"PowerSign", kReference, {"vvssssg", "", PowerSign, PowerSign}},
    {"ProximalAdagrad", kAll, {"vvpnng", "", ProximalAdagrad, ProximalAdagrad}},
    {"ProximalGradientDescent",
     kAll,
     {"vsssg", "", ProximalGradientDescent, ProximalGradientDescent}},
    {"RMSProp", kAll, {"vvvssssg", "", RmsProp, RmsProp, RmsProp}},
};

}  // namespace

void AddOptimizerKernels(KernelRegistry& kernels) {
  for (const auto& [name, forms, optimizer] : kOptimizers) {
    const KernelFactory factory = OptimizerKernel(optimizer);
    const std::string dense = std::string("Apply") + name;
    kernels.Add("Resource" + dense, factory);
    if ((forms & kReference) != 0) kernels.Add(dense, factory);
    if ((forms & kSparse) != 0) kernels.Add("ResourceSparse" + dense, factory);
    if (forms == kAll) kernels.Add("Sparse" + dense, factory);
  }
}

}  // namespace troupe
