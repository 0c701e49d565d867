// Random ops, with the very numbers of runtime/kernels/random/philox.h. XLA's
// own generator would give others.
#include <array>
#include <numbers>

#include "runtime/core/share.h"
#include "runtime/kernels/random/philox.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

constexpr DType kWord = DType::kUint32;
constexpr DType kLong = DType::kUint64;
constexpr int kPhiloxAlgorithm = 1;
constexpr int kAutomaticAlgorithm = 3;

Value Bits(Value like, uint64_t bits) {
  return like.builder().Integer(like.dtype(), static_cast<int64_t>(bits));
}
Value ShiftedLeft(Value x, int by) {
  return Binary("shift_left", x, Bits(x, by));
}
Value LowWord(Value x) { return Convert(x, kWord); }
Value HighWord(Value x) {
  return LowWord(Binary("shift_right_logical", x, Bits(x, 32)));
}
Value Joined(Value low, Value high) {
  return Convert(low, kLong) | ShiftedLeft(Convert(high, kLong), 32);
}
Value AsLong(Value x) { return Bitcast(Convert(x, DType::kInt64), kLong); }
Value ElementAt(Value vector, int64_t index) {
  return Reshape(SliceAlong(vector, 0, index, index + 1), {});
}

// A place in a stream, as uint64 values that broadcast.
struct Stream {
  Stream Skipped(Value blocks) const {
    const Value sum = low + blocks;
    return {key, sum, high + Convert(sum < low, kLong)};
  }

  // Philox 4x32-10.
  std::array<Value, 4> Words() const {
    std::array<Value, 4> words = {LowWord(low), HighWord(low), LowWord(high),
                                  HighWord(high)};
    Value keys[] = {LowWord(key), HighWord(key)};
    for (int round = 0; round < 10; ++round) {
      const Value first = Convert(words[0], kLong) * Bits(key, 0xD2511F53);
      const Value second = Convert(words[2], kLong) * Bits(key, 0xCD9E8D57);
      words = {HighWord(second) ^ words[1] ^ keys[0], LowWord(second),
               HighWord(first) ^ words[3] ^ keys[1], LowWord(first)};
      keys[0] = keys[0] + Bits(keys[0], 0x9E3779B9);
      keys[1] = keys[1] + Bits(keys[1], 0xBB67AE85);
    }
    return words;
  }

  Value key;
  Value low;  // These are the halves of the counter.
  Value high;
};

absl::StatusOr<Stream> FromSeed(Value seed) {
  TROUPE_REQUIRE(seed.shape() == Shape{2} && (seed.dtype() == DType::kInt32 ||
                                              seed.dtype() == DType::kInt64));
  const Value first = AsLong(ElementAt(seed, 0));
  const auto words = Stream{Bits(first, Philox::kScramblingKey), first,
                            AsLong(ElementAt(seed, 1))}
                         .Words();
  return Stream{Joined(words[0], words[1]), Bits(first, 0),
                Joined(words[2], words[3])};
}

void CheckAlgorithm(const OpContext& op, Value algorithm) {
  if (algorithm.AsInt() == kPhiloxAlgorithm ||
      algorithm.AsInt() == kAutomaticAlgorithm)
    return;
  op.Check(Equal(algorithm, Number(algorithm, kPhiloxAlgorithm)) |
           Equal(algorithm, Number(algorithm, kAutomaticAlgorithm)));
}

// Where the node's `samples` start, by the inputs that it has.
absl::StatusOr<Stream> StreamOf(const OpContext& op, int64_t samples) {
  if (op.node().schema->is_stateful) {
    TROUPE_ASSIGN_OR_RETURN(
        const Value start,
        op.translator().Draw(op.node(), samples * Philox::kBlocksPerSample));
    return Stream{ElementAt(start, 0), ElementAt(start, 1),
                  ElementAt(start, 2)};
  }
  if (!op.node().InputNamed("key")) return FromSeed(op.In(1));
  const Value counter = op.In(2);
  TROUPE_REQUIRE(op.In(1).shape() == Shape{1} && counter.rank() == 1 &&
                 op.In(3).rank() == 0);
  CheckAlgorithm(op, op.In(3));
  return Stream{ElementAt(op.In(1), 0), ElementAt(counter, 0),
                ElementAt(counter, 1)};
}

// A number in [0, 1) whose fraction is the low bits of its words.
Value Unit(DType dtype, const Value* words) {
  if (dtype == DType::kDouble) {
    const Value high =
        (words[0] & Bits(words[0], 0xfffff)) | Bits(words[0], 0x3ff00000);
    return Bitcast(Joined(words[1], high), dtype) - 1;
  }
  const int spare_bits =
      dtype == DType::kFloat ? 0 : (dtype == DType::kHalf ? 13 : 16);
  const Value fraction =
      ShiftedLeft(words[0], spare_bits) & Bits(words[0], 0x7fffff);
  return Bitcast(fraction | Bits(fraction, 0x3f800000), DType::kFloat) - 1;
}

// The samples that each block gives.
std::vector<Value> SamplesOf(const std::array<Value, 4>& words,
                             Distribution distribution, DType dtype) {
  const int width = ElementSize(dtype) == 8 ? 2 : 1;
  std::vector<Value> samples;
  for (int i = 0; i < 4; i += width) {
    if (distribution == Distribution::kBits) {
      samples.push_back(width == 2 ? Joined(words[i], words[i + 1]) : words[i]);
    } else {
      const bool is_widened =
          distribution == Distribution::kNormal && width == 1;
      samples.push_back(Unit(is_widened ? DType::kFloat : dtype, &words[i]));
    }
  }
  if (distribution != Distribution::kNormal) return samples;
  // The Box-Muller transform.
  for (size_t i = 0; i < samples.size(); i += 2) {
    const Value radius =
        Sqrt(Log(Max(samples[i], Number(samples[i], 1e-7))) * -2);
    const Value angle = samples[i + 1] * (2 * std::numbers::pi);
    samples[i] = FloatFunction("stablehlo.sine", angle) * radius;
    samples[i + 1] = FloatFunction("stablehlo.cosine", angle) * radius;
  }
  return samples;
}

// The stream's samples from the one numbered `first` on.
Value Sampled(const Stream& stream, Distribution distribution, DType dtype,
              const Shape& shape, int64_t first) {
  const int64_t each = ElementSize(dtype) == 8 ? 2 : 4;
  const int64_t lead = first % each;
  const int64_t end = lead + NumElements(shape);
  const int64_t blocks = (end + each - 1) / each;
  const Value numbers = Iota(stream.key.builder(), {kLong, {blocks, 1}}, 0) +
                        Bits(stream.key, first / each);
  const Value all = Concat(
      SamplesOf(stream.Skipped(numbers).Words(), distribution, dtype), 1);
  return Reshape(SliceAlong(Reshape(all, {blocks * each}), 0, lead, end),
                 shape);
}

absl::Status Sample(OpContext& op, Distribution distribution) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
  const DType dtype = op.output_type();
  const bool of_bits = distribution == Distribution::kBits;
  TROUPE_REQUIRE(NumElements(shape) > 0 &&
                 (of_bits ? IsInteger(dtype) && ElementSize(dtype) >= 4
                          : IsFloating(dtype)));
  TROUPE_ASSIGN_OR_RETURN(const Stream stream,
                          StreamOf(op, NumElements(shape)));
  Value samples = Sampled(stream, distribution, dtype, shape, 0);
  if (const std::optional<int> bounds = op.node().InputNamed("minval")) {
    const Value lowest = op.In(*bounds);
    const Value end = op.In(*bounds + 1);
    TROUPE_REQUIRE(lowest.rank() == 0 && end.rank() == 0 &&
                   (dtype == DType::kInt32 || dtype == DType::kInt64));
    op.Check(lowest < end);
    samples =
        Bitcast(lowest, samples.dtype()) +
        Binary("remainder", samples, Bitcast(end - lowest, samples.dtype()));
  }
  return op.Give(of_bits ? Bitcast(samples, dtype) : samples);
}

absl::Status SampleRows(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(Shape shape, op.IntVector(0));
  TROUPE_ASSIGN_OR_RETURN(const Tensor given, op.Elements(4));
  TROUPE_ASSIGN_OR_RETURN(const Share share, Share::FromTensor(given));
  const std::string name = op.attrs().String("distribution");
  TROUPE_REQUIRE(!shape.empty() && shape[0] == share.rows &&
                 NumElements(shape) > 0 && name != "truncated" &&
                 IsFloating(op.output_type()));
  TROUPE_ASSIGN_OR_RETURN(const Stream stream, StreamOf(op, 0));
  const int64_t first = NumElements(shape) / share.rows * share.first;
  shape[0] = share.end - share.first;
  return op.Give(Sampled(
      stream, name == "normal" ? Distribution::kNormal : Distribution::kUniform,
      op.output_type(), shape, first));
}

absl::Status GiveStream(OpContext& op, const Stream& stream) {
  std::vector<Value> outputs = {
      Reshape(stream.key, {1}),
      Concat({Reshape(stream.low, {1}), Reshape(stream.high, {1})}, 0)};
  outputs.resize(op.num_outputs(),
                 op.builder().Integer(DType::kInt32, kPhiloxAlgorithm));
  return op.GiveValues(outputs);
}

absl::Status GetKeyCounter(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Stream stream, FromSeed(op.In(0)));
  return GiveStream(op, stream);
}

absl::Status Reserve(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
  TROUPE_REQUIRE(NumElements(shape) >= 0);
  TROUPE_ASSIGN_OR_RETURN(const Stream stream,
                          StreamOf(op, NumElements(shape)));
  return GiveStream(op, stream);
}

// A tf.random.Generator's variable holds the counter and then the key.
absl::Status SkipGenerator(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value state, op.Read(0, DType::kInt64));
  TROUPE_REQUIRE(state.shape() == Shape{3} && op.In(1).rank() == 0 &&
                 op.In(2).rank() == 0);
  CheckAlgorithm(op, op.In(1));
  const Value words = Bitcast(state, kLong);
  const Stream next =
      Stream{ElementAt(words, 2), ElementAt(words, 0), ElementAt(words, 1)}
          .Skipped(Bitcast(op.In(2), kLong) *
                   Bits(words, Philox::kBlocksPerSample));
  TROUPE_RETURN_IF_ERROR(op.Write(
      0, Bitcast(Concat({Reshape(next.low, {1}), Reshape(next.high, {1}),
                         Reshape(next.key, {1})},
                        0),
                 DType::kInt64)));
  return op.num_outputs() > 0 ? op.Give(state) : absl::OkStatus();
}

}  // namespace

void AddRandomRules(Rules& rules) {
  const auto add = [&](const char* ops, Distribution distribution) {
    rules.Add(ops, {[=](OpContext& op) { return Sample(op, distribution); }});
  };
  add("RandomUniform StatelessRandomUniform StatelessRandomUniformV2",
      Distribution::kUniform);
  add("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2",
      Distribution::kNormal);
  add("RandomUniformInt StatelessRandomUniformFullInt "
      "StatelessRandomUniformFullIntV2 StatelessRandomUniformInt "
      "StatelessRandomUniformIntV2",
      Distribution::kBits);
  rules.Add("_RandomRows", {SampleRows});
  rules.Add("_ReserveRandom", {Reserve});
  rules.Add("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg",
            {GetKeyCounter});
  rules.Add(
      "StatelessRandomGetAlg", {[](OpContext& op) {
        return op.Give(op.builder().Integer(DType::kInt32, kPhiloxAlgorithm));
      }});
  rules.Add("RngReadAndSkip RngSkip", {SkipGenerator});
}

}  // namespace troupe::hlo
