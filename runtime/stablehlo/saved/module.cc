#include "runtime/stablehlo/saved/module.h"

#include <utility>

namespace troupe::saved {
namespace {

constexpr DType kNoDType = DType::kInvalid;

constexpr Element kElements[] = {
    {0, "i1", "bool_v1", Element::kBool, 1, DType::kBool},
    {2, "bf16", "bf16_v1", Element::kFloat, 16, DType::kBfloat16},
    {3, "f16", "f16_v1", Element::kFloat, 16, DType::kHalf},
    {4, "f32", "f32_v1", Element::kFloat, 32, DType::kFloat},
    {5, "f64", "f64_v1", Element::kFloat, 64, DType::kDouble},
    {4, "complex<f32>", "complex_v1<!vhlo.f32_v1>", Element::kComplex, 64,
     DType::kComplex64},
    {5, "complex<f64>", "complex_v1<!vhlo.f64_v1>", Element::kComplex, 128,
     DType::kComplex128},
    {6, "f8E4M3FN", "f8E4M3FN_v1", Element::kFloat, 8, kNoDType},
    {7, "f8E5M2", "f8E5M2_v1", Element::kFloat, 8, kNoDType},
    {9, "index", "index_v1", Element::kSigned, 64, kNoDType},
    {10, "i4", "i4_v1", Element::kSigned, 4, kNoDType},
    {11, "i8", "i8_v1", Element::kSigned, 8, DType::kInt8},
    {12, "i16", "i16_v1", Element::kSigned, 16, DType::kInt16},
    {13, "i32", "i32_v1", Element::kSigned, 32, DType::kInt32},
    {14, "i64", "i64_v1", Element::kSigned, 64, DType::kInt64},
    {15, "ui4", "ui4_v1", Element::kUnsigned, 4, kNoDType},
    {16, "ui8", "ui8_v1", Element::kUnsigned, 8, DType::kUint8},
    {17, "ui16", "ui16_v1", Element::kUnsigned, 16, DType::kUint16},
    {18, "ui32", "ui32_v1", Element::kUnsigned, 32, DType::kUint32},
    {19, "ui64", "ui64_v1", Element::kUnsigned, 64, DType::kUint64},
    {27, "f8E4M3FNUZ", "f8E4M3FNUZ_v1", Element::kFloat, 8, kNoDType},
    {28, "f8E5M2FNUZ", "f8E5M2FNUZ_v1", Element::kFloat, 8, kNoDType},
    {29, "f8E4M3B11FNUZ", "f8E4M3B11FNUZ_v1", Element::kFloat, 8, kNoDType},
    {31, "i2", "i2_v1", Element::kSigned, 2, kNoDType},
    {32, "ui2", "ui2_v1", Element::kUnsigned, 2, kNoDType},
    // VHLO does spell it so.
    {34, "tf32", "tf31_v1", Element::kFloat, 19, kNoDType},
    {35, "f8E4M3", "f8E4M3_v1", Element::kFloat, 8, kNoDType},
    {36, "f8E3M4", "f8E3M4_v1", Element::kFloat, 8, kNoDType},
    {37, "f4E2M1FN", "f4E2M1FN_v1", Element::kFloat, 4, kNoDType},
    {40, "f8E8M0FNU", "f8E8M0FNU_v1", Element::kFloat, 8, kNoDType},
};

}  // namespace

int64_t Element::Wrap(uint64_t pattern) const {
  const int unused = 64 - bits;
  pattern <<= unused;
  return kind == kSigned ? static_cast<int64_t>(pattern) >> unused
                         : static_cast<int64_t>(pattern >> unused);
}

const Element* ElementOfCode(uint64_t code, bool complex) {
  for (const Element& element : kElements) {
    if (std::cmp_equal(element.code, code) &&
        (element.kind == Element::kComplex) == complex)
      return &element;
  }
  return nullptr;
}

const Element* ElementOf(DType dtype) {
  for (const Element& element : kElements) {
    if (element.dtype == dtype && dtype != kNoDType) return &element;
  }
  return nullptr;
}

std::string Type::ToString() const {
  if (kind == kUnsupported) return std::string(what);
  if (element == nullptr) return kind == kToken ? "a token" : "nothing";
  return absl::StrCat(element->dtype == kNoDType ? std::string(element->name)
                                                 : DTypeName(element->dtype),
                      shape.has_rank() ? ShapeText(dims()) : "");
}

AttrPtr Attr::Scalar(std::string text, std::optional<int64_t> number) {
  Attr attr{.kind = kScalar, .text = std::move(text)};
  if (number) attr.numbers = Ints{*number};
  return std::make_shared<Attr>(std::move(attr));
}

AttrPtr Attr::Integer(int64_t number) {
  return Scalar(absl::StrCat("#vhlo.integer_v1<", number, " : i64>"), number);
}

AttrPtr Attr::Bool(bool truth) {
  return Scalar(truth ? "#vhlo.bool_v1<true>" : "#vhlo.bool_v1<false>", truth);
}

AttrPtr Attr::Enum(absl::string_view type, absl::string_view name) {
  // `name` is a literal, so rules may read it from `bytes`.
  return std::make_shared<Attr>(
      Attr{.kind = kScalar,
           .text = absl::StrCat("#vhlo<", type, "_v1 ", name, ">"),
           .bytes = name});
}

AttrPtr Attr::List(Ints numbers) {
  Type type = Type::Tensor(ElementOf(DType::kInt64), {std::ssize(numbers)});
  return Tensor(std::move(type), std::move(numbers));
}

AttrPtr Attr::Tensor(Type type, Ints numbers) {
  return std::make_shared<Attr>(Attr{
      .kind = kTensor, .type = std::move(type), .numbers = std::move(numbers)});
}

AttrPtr Attr::Find(absl::string_view key) const {
  for (size_t i = 0; kind == kDictionary && i < items.size(); i += 2) {
    if (items[i]->bytes == key) return items[i + 1];
  }
  return nullptr;
}

bool SavedBool(const Attr& tensor, int64_t index) {
  // Booleans are packed eight to a byte, unless there is a byte for each.
  const int64_t count = NumElements(tensor.type.dims());
  const int64_t size = std::ssize(tensor.bytes);
  if (size == count) return tensor.bytes[index] != 0;
  if (size == 1 && count > 8) return tensor.bytes[0] != 0;
  return (tensor.bytes[index / 8] >> (index % 8) & 1) != 0;
}

AttrPtr FindAttr(absl::Span<const NamedAttr> attrs, absl::string_view name) {
  for (const NamedAttr& attr : attrs) {
    if (attr.name == name) return attr.value;
  }
  return nullptr;
}

}  // namespace troupe::saved
