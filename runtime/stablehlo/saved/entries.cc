#include "runtime/stablehlo/saved/entries.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "runtime/stablehlo/saved/byte_reader.h"

namespace troupe::saved {
namespace {

// Each entry starts with a code that its dialect assigns.
enum VhloTypeCode : uint8_t {
  kComplexCode = 1,
  kRankedCode = 20,
  kBoundedCode = 21,
  kTokenCode = 22,
  kTupleCode = 23,
  kQuantizedCode = 24,
  kUnrankedCode = 25,
  kQuantizedPerAxisCode = 30,
  kNoneCode = 33,
};
enum VhloAttrCode : uint8_t {
  kArrayCode = 1,
  kBoolCode = 2,
  kDictionaryCode = 6,
  kFloatCode = 8,
  kIntegerCode = 9,
  kStringCode = 14,
  kTensorCode = 15,
  kTypeCode = 17,
  kAccuracyCode = 20,
};
enum BuiltinAttrCode : uint8_t {
  kBuiltinDictionaryCode = 1,
  kBuiltinStringCode = 2,
};

struct Enumeration {
  uint64_t code;
  absl::string_view type;
  absl::string_view names;  // In the order of their values.
};

constexpr Enumeration kEnumerations[] = {
    {3, "comparison_direction", "EQ NE GE GT LE LT"},
    {4, "comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"},
    {5, "api_version",
     "API_VERSION_UNSPECIFIED API_VERSION_ORIGINAL "
     "API_VERSION_STATUS_RETURNING API_VERSION_STATUS_RETURNING_UNIFIED "
     "API_VERSION_TYPED_FFI"},
    {7, "fft_type", "FFT IFFT RFFT IRFFT"},
    {11, "precision", "DEFAULT HIGH HIGHEST"},
    {12, "rng_algorithm", "DEFAULT THREE_FRY PHILOX"},
    {13, "rng_distribution", "INVALID UNIFORM NORMAL"},
    {16, "transpose", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"},
    {19, "result_accuracy_mode", "DEFAULT HIGHEST TOLERANCE"},
};

constexpr int kMostEntryDepth = 16;

AttrPtr Share(Attr attr) { return std::make_shared<Attr>(std::move(attr)); }

template <typename... Args>
AttrPtr UnsupportedAttr(const Args&... args) {
  return Share({.text = absl::StrCat(args...)});
}

// Entries refer to each other in any order, so each is decoded when it is first
// wanted. A cycle ends at the limit on depth.
class EntryDecoder {
 public:
  EntryDecoder(absl::Span<const EncodedEntry> types,
               absl::Span<const EncodedEntry> attrs,
               absl::Span<const absl::string_view> strings)
      : types_(types), attrs_(attrs), strings_(strings) {
    decoded_.types.resize(types.size());
    decoded_.attrs.resize(attrs.size());
  }

  absl::StatusOr<Entries> DecodeAll() && {
    for (size_t i = 0; i < types_.size(); ++i) TypeAt(i);
    for (size_t i = 0; i < attrs_.size(); ++i) AttrAt(i);
    if (!ok_) return Malformed("a type or an attribute cannot be decoded");
    return std::move(decoded_);
  }

 private:
  bool MayDecode(uint64_t index, size_t count) {
    ok_ = ok_ && index < count && depth_ < kMostEntryDepth;
    return ok_;
  }

  Type TypeAt(uint64_t index) {
    if (!MayDecode(index, types_.size())) return {};
    if (decoded_.types[index] == nullptr) {
      const EncodedEntry& entry = types_[index];
      ByteReader in(entry.bytes);
      ++depth_;
      decoded_.types[index] = std::make_unique<Type>(
          entry.dialect == "vhlo" && entry.is_binary
              ? ReadType(in)
              : Type{.what = "a type from outside StableHLO"});
      --depth_;
      ok_ = ok_ && in.ok();
    }
    return *decoded_.types[index];
  }

  Type ReadType(ByteReader& in) {
    switch (const uint64_t code = in.Number()) {
      case kComplexCode: {
        const Type part = TypeAt(in.Number());
        if (part.kind == Type::kElement) {
          if (const Element* element = ElementOfCode(part.element->code, true))
            return {Type::kElement, element};
        }
        return {.what = "a complex type of unknown parts"};
      }
      case kRankedCode:
        return ReadTensorType(in, PartialShape(ReadDims(in)));
      case kUnrankedCode:
        return ReadTensorType(in, PartialShape());
      case kTokenCode:
        return {Type::kToken};
      case kNoneCode:
        return {Type::kNone};
      case kBoundedCode:
        return {.what = "a tensor type with bounds or an encoding"};
      case kTupleCode:
        return {.what = "a tuple type"};
      case kQuantizedCode:
      case kQuantizedPerAxisCode:
        return {.what = "a quantized type"};
      default:
        if (const Element* element = ElementOfCode(code, false))
          return {Type::kElement, element};
        return {.what = "a type of unknown encoding"};
    }
  }

  static Shape ReadDims(ByteReader& in) {
    const size_t rank = in.Count();
    if (rank > kMaxRank) in.Fail();
    Shape dims;
    while (in.ok() && dims.size() < rank) {
      const int64_t dim = in.SignedNumber();
      const bool dynamic = dim == std::numeric_limits<int64_t>::min();
      if (dim < 0 && !dynamic) in.Fail();
      dims.push_back(dynamic ? PartialShape::kUnknownDim : dim);
    }
    return dims;
  }

  Type ReadTensorType(ByteReader& in, PartialShape shape) {
    Type element = TypeAt(in.Number());
    if (element.kind == Type::kUnsupported) return element;
    if (element.kind != Type::kElement) in.Fail();
    if (!in.ok()) return {};
    return {Type::kTensor, element.element, std::move(shape)};
  }

  AttrPtr AttrAt(uint64_t index) {
    if (!MayDecode(index, attrs_.size())) return unread_;
    if (decoded_.attrs[index] == nullptr) {
      const EncodedEntry& entry = attrs_[index];
      ByteReader in(entry.bytes);
      ++depth_;
      decoded_.attrs[index] = !entry.is_binary             ? unread_
                              : entry.dialect == "vhlo"    ? ReadAttr(in)
                              : entry.dialect == "builtin" ? ReadBuiltin(in)
                                                           : unread_;
      --depth_;
      ok_ = ok_ && in.ok();
    }
    return decoded_.attrs[index];
  }

  // Only the dictionaries that hold an op's attributes are of use.
  AttrPtr ReadBuiltin(ByteReader& in) {
    const uint64_t code = in.Number();
    if (code == kBuiltinStringCode) return ReadString(in);
    if (code == kBuiltinDictionaryCode) return ReadItems(in, Attr::kDictionary);
    return unread_;
  }

  AttrPtr ReadAttr(ByteReader& in) {
    switch (const uint64_t code = in.Number()) {
      case kArrayCode:
        return ReadItems(in, Attr::kArray);
      case kDictionaryCode:
        return ReadItems(in, Attr::kDictionary);
      case kBoolCode:
        return Attr::Bool(in.Number() != 0);
      case kFloatCode:
      case kIntegerCode:
        return ReadNumber(in, code == kFloatCode);
      case kStringCode:
        return ReadString(in);
      case kTensorCode:
        return ReadTensor(in);
      case kTypeCode:
        return ReadTypeAttr(in);
      case kAccuracyCode:
        return ReadAccuracy(in);
      default:
        return ReadEnum(in, code);
    }
  }

  AttrPtr ReadString(ByteReader& in) {
    return Share({.kind = Attr::kString, .bytes = in.Pick(strings_)});
  }

  AttrPtr ReadItems(ByteReader& in, Attr::Kind kind) {
    Attr attr{.kind = kind};
    const size_t count = in.Count() * (kind == Attr::kDictionary ? 2 : 1);
    for (size_t i = 0; i < count; ++i) {
      attr.items.push_back(AttrAt(in.Number()));
      attr.depth = std::max(attr.depth, attr.items.back()->depth + 1);
    }
    if (attr.depth > kMostEntryDepth) in.Fail();
    return Share(std::move(attr));
  }

  AttrPtr ReadNumber(ByteReader& in, bool is_float) {
    const Type type = TypeAt(in.Number());
    if (type.kind != Type::kElement || type.element->kind == Element::kComplex)
      return UnsupportedAttr("a number of an unknown type");
    const Element& element = *type.element;
    const int64_t number =
        element.Wrap(element.bits <= 8 ? in.Fixed(1) : in.SignedNumber());
    if (is_float) {
      if (element.bits < 32)
        return UnsupportedAttr("a ", element.name, " number");
      return Attr::Scalar(absl::StrFormat("#vhlo.float_v1<%s : !vhlo.%s>",
                                          FloatText(number, element.bits),
                                          element.in_vhlo));
    }
    return Attr::Scalar(
        absl::StrCat("#vhlo.integer_v1<", number, " : ", element.name, ">"),
        number);
  }

  // VHLO's parser reads a float of any type as a double.
  static std::string FloatText(int64_t pattern, int bits) {
    const double wide =
        bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(pattern))
                   : std::bit_cast<double>(pattern);
    return absl::StrFormat("0x%016X", std::bit_cast<uint64_t>(wide));
  }

  AttrPtr ReadTensor(ByteReader& in) {
    Attr attr{.kind = Attr::kTensor, .type = TypeAt(in.Number())};
    attr.bytes = in.Bytes(in.Number());
    if (attr.type.kind != Type::kTensor)
      return UnsupportedAttr("a constant of ", attr.type.ToString());
    const Element& element = *attr.type.element;
    const bool is_bool = element.kind == Element::kBool;
    const int64_t count = NumElements(attr.type.dims());
    const int64_t size = std::ssize(attr.bytes);
    const int width = element.bytes();
    const bool fits = size == width ||
                      (size % width == 0 && size / width == count) ||
                      (is_bool && count > 0 && size == (count - 1) / 8 + 1);
    if (!attr.type.shape.has_rank() || count < 0 || !fits) in.Fail();
    if (!in.ok()) return unread_;
    if (element.IsKnowable() && count <= kMostKnownElements) {
      attr.numbers.emplace();
      for (int64_t i = 0; i < count; ++i) {
        if (is_bool) {
          attr.numbers->push_back(SavedBool(attr, i));
        } else {
          ByteReader one(attr.bytes.substr(size == width ? 0 : i * width));
          attr.numbers->push_back(element.Wrap(one.Fixed(width)));
        }
      }
    }
    return Share(std::move(attr));
  }

  AttrPtr ReadTypeAttr(ByteReader& in) {
    const Type type = TypeAt(in.Number());
    if (type.kind != Type::kElement && type.kind != Type::kNone)
      return UnsupportedAttr("an attribute that holds ", type.ToString());
    return Attr::Scalar(absl::StrCat(
        "#vhlo.type_v1<!vhlo.",
        type.element == nullptr ? "none_v1" : type.element->in_vhlo, ">"));
  }

  AttrPtr ReadAccuracy(ByteReader& in) {
    const std::string absolute = FloatText(in.SignedNumber(), 64);
    const std::string relative = FloatText(in.SignedNumber(), 64);
    const int64_t ulps = in.SignedNumber();
    const AttrPtr mode = AttrAt(in.Number());
    if (mode->kind != Attr::kScalar || mode->bytes.empty())
      return UnsupportedAttr("an accuracy of an unknown mode");
    return Attr::Scalar(absl::StrCat(
        "#vhlo.result_accuracy_v1<atol = ", absolute, ", rtol = ", relative,
        ", ulps = ", ulps, ", mode = ", mode->text, ">"));
  }

  static AttrPtr ReadEnum(ByteReader& in, uint64_t code) {
    for (const Enumeration& known : kEnumerations) {
      if (known.code != code) continue;
      const std::vector<absl::string_view> names =
          absl::StrSplit(known.names, ' ');
      const uint64_t value = in.Number();
      return value < names.size()
                 ? Attr::Enum(known.type, names[value])
                 : UnsupportedAttr("the unknown ", known.type, " ", value);
    }
    return UnsupportedAttr("an attribute of the unknown encoding ", code);
  }

  const absl::Span<const EncodedEntry> types_;
  const absl::Span<const EncodedEntry> attrs_;
  const absl::Span<const absl::string_view> strings_;
  const AttrPtr unread_ =
      UnsupportedAttr("an attribute from outside StableHLO");
  Entries decoded_;
  int depth_ = 0;
  bool ok_ = true;
};

}  // namespace

absl::StatusOr<Entries> DecodeEntries(
    absl::Span<const EncodedEntry> types, absl::Span<const EncodedEntry> attrs,
    absl::Span<const absl::string_view> strings) {
  return EntryDecoder(types, attrs, strings).DecodeAll();
}

}  // namespace troupe::saved
