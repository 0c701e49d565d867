#include "runtime/graph/ops/op_traits.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"

namespace troupe {
namespace {

// `values` spells the enum's values in their order. "-" is the default, which
// has no word, and an empty name is meant by the trait's name alone.
template <auto kMember>
bool ChooseTrait(OpTraits& traits, absl::string_view values,
                 absl::string_view value) {
  int index = 0;
  for (absl::string_view each : absl::StrSplit(values, '|')) {
    if (each == value && each != "-") {
      traits.*kMember =
          static_cast<std::remove_reference_t<decltype(traits.*kMember)>>(
              index);
      return true;
    }
    ++index;
  }
  return false;
}

struct TraitSpelling {
  absl::string_view name;
  bool (*choose)(OpTraits&, absl::string_view values, absl::string_view value);
  absl::string_view values = "-|";  // Those of a bool.
};

constexpr absl::string_view kArithmetic =
    "-||add|subtract|multiply|floor_divide|maximum|minimum|and|or|mean|cast|"
    "rsqrt|sigmoid";

constexpr TraitSpelling kTraitSpellings[] = {
    {"elementwise", ChooseTrait<&OpTraits::elementwise>, kArithmetic},
    {"reduces", ChooseTrait<&OpTraits::reduces>, kArithmetic},
    {"role", ChooseTrait<&OpTraits::role>,
     "-|const|arg|retval|send|recv|switch|merge|enter|exit|next_iteration|"
     "control_trigger"},
    {"cost", ChooseTrait<&OpTraits::cost>, "none|-|product"},
    {"calls", ChooseTrait<&OpTraits::calls>, "-|function|if|case|while"},
    {"holds", ChooseTrait<&OpTraits::holds>, "-|variable|table|mutable_table"},
    {"reads", ChooseTrait<&OpTraits::reads>, "-|value|part"},
    {"writes", ChooseTrait<&OpTraits::writes>, "-|value|sum|gradient|entries"},
    {"files", ChooseTrait<&OpTraits::files>, "-|read|write"},
    {"saver", ChooseTrait<&OpTraits::saver>, "-|save|restore|export|replace"},
    {"collective", ChooseTrait<&OpTraits::collective>,
     "-|reduce|gather|send|receive"},
    {"directs", ChooseTrait<&OpTraits::directs>,
     "-|supply|count_steps|read_batch|share|take_rows|all_reduce|all_gather|"
     "reduce_scatter"},
    {"activation", ChooseTrait<&OpTraits::activation>},
    {"deduplicates", ChooseTrait<&OpTraits::deduplicates>},
    {"forwards", ChooseTrait<&OpTraits::forwards>},
    {"large_constant", ChooseTrait<&OpTraits::large_constant>},
    {"loop_condition", ChooseTrait<&OpTraits::loop_condition>},
    {"placeholder", ChooseTrait<&OpTraits::placeholder>},
    {"polynomial", ChooseTrait<&OpTraits::polynomial>},
    {"random", ChooseTrait<&OpTraits::random>},
    {"reshapes", ChooseTrait<&OpTraits::reshapes>},
    {"runs_module", ChooseTrait<&OpTraits::runs_module>},
    {"shape_only", ChooseTrait<&OpTraits::shape_only>},
    {"stops_gradient", ChooseTrait<&OpTraits::stops_gradient>},
    {"transient", ChooseTrait<&OpTraits::transient>},
};

}  // namespace

bool OpTraits::Declare(absl::string_view word) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(word, absl::MaxSplits('=', 1));
  const auto* spelling =
      std::ranges::find(kTraitSpellings, parts.first, &TraitSpelling::name);
  return spelling != std::end(kTraitSpellings) &&
         spelling->choose(*this, spelling->values, parts.second);
}

}  // namespace troupe
