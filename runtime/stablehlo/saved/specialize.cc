#include "runtime/stablehlo/saved/specialize.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "runtime/stablehlo/saved/bytecode.h"
#include "runtime/stablehlo/saved/refiner.h"
#include "runtime/stablehlo/saved/result_types.h"

namespace troupe {
namespace saved {
namespace {

// The versions of XlaCallModule's calling convention. Earlier ones did not hold
// portable artifacts.
constexpr int64_t kOldestConvention = 4;
constexpr int64_t kNewestConvention = 10;

// The text may be this long, beyond the room that constants take in it.
constexpr size_t kMostOpText = size_t{256} << 20;
constexpr size_t kMostTextPerSavedByte = 16;

// JAX knows four platforms, and each that is tried costs a pass.
constexpr size_t kMostPlatforms = 8;

absl::Status CheckConvention(const Attributes& attrs) {
  const int64_t version = attrs.Int("version");
  if (version < kOldestConvention || version > kNewestConvention) {
    return Unimplemented("XlaCallModule has version ", version,
                         ", and only versions ", kOldestConvention, " to ",
                         kNewestConvention, " are supported");
  }
  if (const AttrValue* functions = attrs.Find("function_list");
      functions != nullptr && functions->size() > 0) {
    return Unimplemented(
        "XlaCallModule has a function_list, so it calls back into TensorFlow; "
        "save the model without jax2tf.call_tf");
  }
  if (!attrs.Strings("dim_args_spec").empty()) {
    return Unimplemented(
        "XlaCallModule has a dim_args_spec, which is not supported; save the "
        "model with a newer JAX");
  }
  if (attrs.Strings("platforms").size() > kMostPlatforms)
    return InvalidArgument("XlaCallModule lists too many platforms");
  return absl::OkStatus();
}

// Opens the function that is written, and gives the values of the saved main
// function's arguments. Those are the platform's index, if it was saved for
// several, and then the node's inputs with tokens among them.
absl::StatusOr<Values> OpenMain(const Region& main,
                                absl::Span<const TensorType> args,
                                std::optional<int64_t> platform_index,
                                Writer& writer) {
  absl::Span<const Definition> declared = main.args;
  Values values;
  if (platform_index) {
    const Type index = declared.empty() ? Type() : *declared[0].type;
    if (index.kind != Type::kTensor || index.shape.rank() != 0 ||
        index.element->kind != Element::kSigned)
      return Malformed("it does not take the index of a platform");
    values.push_back(Value::Known(index, {*platform_index}));
    declared.remove_prefix(1);
  }
  std::vector<Type> types;
  for (const Definition& arg : declared) {
    TROUPE_RETURN_IF_ERROR(CheckSupported(*arg.type));
    if (arg.type->kind == Type::kTensor) types.push_back(*arg.type);
  }
  if (types.size() != args.size()) {
    return InvalidArgument("the module takes ", types.size(),
                           " arguments, but is given ", args.size());
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const Type given = Type::Tensor(ElementOf(args[i].dtype), args[i].shape);
    if (!Fits(given, types[i]) || args[i].size() < 0) {
      return InvalidArgument("argument ", i, " of the module must be ",
                             types[i].ToString(), ", but is ", args[i].dtype,
                             args[i].shape);
    }
    types[i] = given;
  }
  const Values inputs = writer.OpenRegion(types);
  auto input = inputs.begin();
  for (const Definition& arg : declared) {
    values.push_back(arg.type->kind == Type::kTensor
                         ? *input++
                         : writer.WriteOne("after_all_v1", {}, {}, *arg.type));
  }
  return values;
}

absl::StatusOr<SpecializedModule> CloseMain(const Attributes& attrs,
                                            Values results, Writer writer) {
  std::erase_if(results, [](const Value& result) {
    return result.type.kind == Type::kToken;
  });
  const std::vector<DType> dtypes = attrs.Types("Tout");
  if (results.size() != dtypes.size()) {
    return InvalidArgument("the module has ", results.size(),
                           " results, but its node has ", dtypes.size());
  }
  const std::vector<PartialShape>& shapes = attrs.Shapes("Sout");
  SpecializedModule specialized;
  for (size_t i = 0; i < results.size(); ++i) {
    const Type declared{Type::kTensor, ElementOf(dtypes[i]),
                        i < shapes.size() ? shapes[i] : PartialShape()};
    if (!Fits(results[i].type, declared)) {
      return InvalidArgument("result ", i, " of the module is ",
                             results[i].type.ToString(), ", but its node has ",
                             dtypes[i], declared.shape);
    }
    specialized.results.push_back({dtypes[i], results[i].dims()});
  }
  TROUPE_ASSIGN_OR_RETURN(specialized.text, std::move(writer).Finish(results));
  return specialized;
}

// Takes the module's code for the platform at `index` of those it was saved
// for.
absl::StatusOr<SpecializedModule> SpecializeFor(
    const Module& module, const Attributes& attrs,
    absl::Span<const TensorType> args, int64_t index) {
  const auto main = module.functions.find("main");
  if (main == module.functions.end())
    return Malformed("it has no main function");
  Writer writer(kMostOpText + kMostTextPerSavedByte * module.saved_bytes);
  std::optional<int64_t> platform_index;
  if (attrs.Strings("platforms").size() > 1) platform_index = index;
  TROUPE_ASSIGN_OR_RETURN(Values values,
                          OpenMain(main->second, args, platform_index, writer));
  const bool check_assertions =
      std::ranges::count(attrs.Strings("disabled_checks"),
                         "shape_assertions") == 0;
  TROUPE_ASSIGN_OR_RETURN(values, Refiner(module, writer, check_assertions)
                                      .Inline(main->second, std::move(values)));
  return CloseMain(attrs, std::move(values), std::move(writer));
}

// Types for the node's inputs, with `size` for each size that is left open.
std::vector<TensorType> MadeUpArgs(const Region& main, const Attributes& attrs,
                                   int64_t size) {
  std::vector<TensorType> args;
  for (const Definition& arg : main.args) {
    if (arg.type->kind != Type::kTensor) continue;
    Shape dims = arg.type->dims();
    std::ranges::replace(dims, PartialShape::kUnknownDim, size);
    args.push_back({arg.type->element->dtype, std::move(dims)});
  }
  if (attrs.Strings("platforms").size() > 1 && !args.empty())
    args.erase(args.begin());
  return args;
}

}  // namespace
}  // namespace saved

absl::Status CheckSavedModule(const Attributes& attrs,
                              absl::string_view platform) {
  TROUPE_RETURN_IF_ERROR(saved::CheckConvention(attrs));
  const std::string bytes = attrs.String("module");
  TROUPE_ASSIGN_OR_RETURN(const saved::Module module, saved::ReadModule(bytes));
  const auto main = module.functions.find("main");
  if (main == module.functions.end())
    return saved::Malformed("it has no main function");
  Attributes lenient = attrs;
  lenient.Set("disabled_checks", AttrValue::Strings({"shape_assertions"}));
  // A module may need its sizes to be multiples of something, or to be small.
  for (int64_t size : {960, 24, 7, 2, 1}) {
    const absl::Status status =
        SpecializeSavedModule(
            lenient, saved::MadeUpArgs(main->second, attrs, size), platform)
            .status();
    if (status.ok() || absl::IsUnimplemented(status)) return status;
  }
  return absl::OkStatus();
}

absl::StatusOr<SpecializedModule> SpecializeSavedModule(
    const Attributes& attrs, absl::Span<const TensorType> args,
    absl::string_view platform) {
  TROUPE_RETURN_IF_ERROR(saved::CheckConvention(attrs));
  const std::string bytes = attrs.String("module");
  TROUPE_ASSIGN_OR_RETURN(const saved::Module module, saved::ReadModule(bytes));
  const std::vector<std::string>& platforms = attrs.Strings("platforms");
  for (int i = 0; i < std::ssize(platforms); ++i) {
    if (absl::EqualsIgnoreCase(platforms[i], platform))
      return saved::SpecializeFor(module, attrs, args, i);
  }
  // The first platform whose code is portable stands in for this one.
  absl::StatusOr<SpecializedModule> first =
      saved::SpecializeFor(module, attrs, args, 0);
  if (platforms.empty() || !absl::IsUnimplemented(first.status())) return first;
  for (int i = 1; i < std::ssize(platforms); ++i) {
    auto other = saved::SpecializeFor(module, attrs, args, i);
    if (!absl::IsUnimplemented(other.status())) return other;
  }
  return Annotate(
      first.status(),
      absl::StrCat("the module was saved for ", absl::StrJoin(platforms, ", "),
                   " and cannot run on ", platform));
}

}  // namespace troupe
