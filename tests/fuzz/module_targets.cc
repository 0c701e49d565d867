// The target that reads the modules of XlaCallModule nodes.

#include <vector>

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

}  // namespace troupe
