// The targets that read the attributes of Xla nodes.

#include <vector>

#include "runtime/graph/codec/axis_lists.h"
#include "runtime/stablehlo/saved/specialize.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"

namespace troupe {

FuzzTarget SavedModuleTarget(const std::string& /*folder*/) {
  std::vector<std::string> originals;
  for (const char* name :
       {"many_ops", "even_rows", "doubled_0.9.0", "tokens"}) {
    originals.push_back(FileBytes(
        absl::StrCat("tests/fixtures/jax/modules/", name, ".mlirbc")));
  }
  return [=](Choices& choices) -> absl::Status {
    std::string bytes = choices.From(originals);
    // A change of length seldom gets past the sizes of the sections.
    for (int left = ChooseChangeCount(choices); left > 0; --left) {
      if (choices.OneIn(8)) {
        MutateBytes(choices, bytes);
      } else if (!bytes.empty()) {
        choices.From(bytes) = static_cast<char>(choices.Below(256));
      }
    }
    Attributes attrs;
    attrs.Set("module", AttrValue::String(std::move(bytes)));
    attrs.Set("version", AttrValue::Int(9));
    attrs.Set("Tout", AttrValue::Types({DType::kFloat}));
    const int64_t rows = choices.OneIn(4) ? choices.Integer() : 4;
    TROUPE_ASSIGN_OR_RETURN(
        const SpecializedModule module,
        SpecializeSavedModule(attrs, {{DType::kFloat, {rows, 3}}}, "cpu"));
    if (module.results.size() != 1 || module.results[0].size() < 0)
      return Internal("the module's result is not that of its node");
    return absl::OkStatus();
  };
}

FuzzTarget AxisListsTarget(const std::string& /*folder*/) {
  return [](Choices& choices) -> absl::Status {
    constexpr int kLastField = 12;
    // Field 1 is the packed list [1, 2], and fields 4 and 12 are single axes.
    std::string bytes = "\x0a\x02\x01\x02\x20\x03\x60\x01";
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, bytes);
    TROUPE_ASSIGN_OR_RETURN(const AxisLists lists,
                            AxisLists::Parse(bytes, kLastField));
    for (int field = 1; field <= kLastField; ++field) {
      for (const int64_t axis : lists.List(field)) {
        if (axis < 0 || axis > kMaxRank)
          return Internal("no tensor has the axis ", axis);
      }
    }
    return absl::OkStatus();
  };
}

}  // namespace troupe
