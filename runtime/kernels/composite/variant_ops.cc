// Tensor maps, and the variant that holds the components of any composite
// value. Like lists, they are values.
#include <memory>
#include <optional>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/io/protos/wire_fields.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/tensor_map.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/items.h"

namespace troupe {
namespace {

absl::StatusOr<const Variant*> InputMap(const KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "a tensor map"));
  const Variant* map = context.input(0).scalar<VariantPtr>().get();
  TROUPE_RETURN_IF_ERROR(ExpectMap(map));
  return map;
}

// Passes the map of input 0 to output 0, where the caller may change it.
absl::StatusOr<Variant*> ForwardMap(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* map, InputMap(context));
  if (context.CanOverwrite(0) &&
      context.input(0).scalar<VariantPtr>().use_count() == 1) {
    context.ForwardInput(0, 0);
  } else {
    TROUPE_RETURN_IF_ERROR(
        context.SetScalarOutput(0, std::make_shared<Variant>(*map)));
  }
  return context.output(0).scalar<VariantPtr>().get();
}

absl::StatusOr<int64_t> RequiredEntry(const Variant& map, const Tensor& key) {
  if (const std::optional<int64_t> place = FindMapEntry(map, key))
    return *place;
  return InvalidArgument("the tensor map does not have that key");
}

absl::Status EmptyTensorMap(KernelContext& context) {
  return context.SetScalarOutput(
      0, std::make_shared<Variant>(Variant{.kind = Variant::Kind::kMap}));
}

absl::Status TensorMapSize(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* map, InputMap(context));
  return context.SetScalarOutput(0, static_cast<int32_t>(map->items.size()));
}

absl::Status TensorMapHasKey(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* map, InputMap(context));
  return context.SetScalarOutput(
      0, FindMapEntry(*map, context.input(1)).has_value());
}

absl::Status TensorMapLookup(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* map, InputMap(context));
  TROUPE_ASSIGN_OR_RETURN(const int64_t place,
                          RequiredEntry(*map, context.input(1)));
  TROUPE_RETURN_IF_ERROR(
      CheckItemType(map->items[place].dtype(), context.output_type(0)));
  context.SetOutput(0, map->items[place]);
  return absl::OkStatus();
}

absl::Status TensorMapInsert(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * map, ForwardMap(context));
  TROUPE_RETURN_IF_ERROR(CheckItemCount(std::ssize(map->items) + 1));
  TROUPE_ASSIGN_OR_RETURN(const Tensor key, TakeToKeep(context, 1));
  TROUPE_ASSIGN_OR_RETURN(Tensor value, TakeToKeep(context, 2));
  TROUPE_RETURN_IF_ERROR(NoteDepth(value, *map));
  MapEntry(*map, key) = std::move(value);
  return absl::OkStatus();
}

absl::Status TensorMapErase(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * map, ForwardMap(context));
  TROUPE_ASSIGN_OR_RETURN(const int64_t place,
                          RequiredEntry(*map, context.input(1)));
  map->items.erase(map->items.begin() + place);
  map->layout.erase(map->layout.begin() + place);
  return absl::OkStatus();
}

absl::Status TensorMapStackKeys(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* map, InputMap(context));
  if (map->layout.empty())
    return InvalidArgument("an empty tensor map has no keys to stack");
  for (const Tensor& key : map->layout)
    TROUPE_RETURN_IF_ERROR(CheckItemType(key.dtype(), context.output_type(0)));
  return StackItems(context, map->layout, PartialShape());
}

// Of the type that the attribute `metadata` describes, only the class counts:
// the first field of its first field.
class CompositeKernel final : public Kernel {
 public:
  CompositeKernel(KernelSetup& setup, bool packs) : packs_(packs) {
    const auto read_class = [&](const WireField& field) {
      if (field.number == 1) class_ = static_cast<int64_t>(field.bits);
      return absl::OkStatus();
    };
    const absl::Status status = ForEachWireField(
        setup.attrs.String("metadata"), [&](const WireField& field) {
          return field.number == 1 ? ForEachWireField(field.bytes, read_class)
                                   : absl::OkStatus();
        });
    if (!status.ok()) setup.Fail(InvalidArgument("metadata is damaged"));
  }

  absl::Status Compute(KernelContext& context) override {
    return packs_ ? Pack(context) : Unpack(context);
  }

 private:
  absl::Status Pack(KernelContext& context) const {
    Variant composite = {.kind = Variant::Kind::kComposite,
                         .layout = {Tensor::Scalar(class_)}};
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(NoteDepth(context.input(i), composite));
      TROUPE_ASSIGN_OR_RETURN(composite.items.emplace_back(),
                              TakeToKeep(context, i));
    }
    return context.SetScalarOutput(
        0, std::make_shared<Variant>(std::move(composite)));
  }

  absl::Status Unpack(KernelContext& context) const {
    const Tensor& encoded = context.input(0);
    const Variant* composite =
        encoded.size() > 0 ? encoded.scalar<VariantPtr>().get() : nullptr;
    if (composite == nullptr || composite->kind != Variant::Kind::kComposite ||
        composite->layout.size() != 1 ||
        ReadInt(composite->layout[0], "the class").value_or(-1) != class_) {
      return InvalidArgument(
          "the variant is not a composite value of the expected class");
    }
    if (std::ssize(composite->items) != context.num_outputs()) {
      return InvalidArgument("the composite value has ",
                             composite->items.size(), " components, not ",
                             context.num_outputs());
    }
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          CheckItemType(composite->items[i].dtype(), context.output_type(i)));
      context.SetOutput(i, composite->items[i]);
    }
    return absl::OkStatus();
  }

  const bool packs_;
  int64_t class_ = 0;
};

}  // namespace

void AddVariantKernels(KernelRegistry& kernels) {
  kernels.Add("CompositeTensorVariantFromComponents",
              KernelOf<CompositeKernel>(true));
  kernels.Add("CompositeTensorVariantToComponents",
              KernelOf<CompositeKernel>(false));
  kernels.Add("EmptyTensorMap", EmptyTensorMap);
  kernels.Add("TensorMapSize", TensorMapSize);
  const auto with_keys = [](KernelFunction function) {
    return KernelOf<TypedKernel>(function, RequireElements, "key_dtype");
  };
  kernels.Add("TensorMapErase", with_keys(TensorMapErase));
  kernels.Add("TensorMapHasKey", with_keys(TensorMapHasKey));
  kernels.Add("TensorMapInsert", with_keys(TensorMapInsert));
  kernels.Add("TensorMapLookup", with_keys(TensorMapLookup));
  kernels.Add("TensorMapStackKeys", with_keys(TensorMapStackKeys));
}

}  // namespace troupe
