#include "runtime/data/npy.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr size_t kMaxNpyHeaderBytes = 65535;
constexpr size_t kHeaderAlignment = 64;

// NumPy names a type by one of these letters and its size in bytes.
constexpr std::pair<DType, char> kKinds[] = {
    {DType::kBool, 'b'},      {DType::kInt8, 'i'},      {DType::kInt16, 'i'},
    {DType::kInt32, 'i'},     {DType::kInt64, 'i'},     {DType::kUint8, 'u'},
    {DType::kUint16, 'u'},    {DType::kUint32, 'u'},    {DType::kUint64, 'u'},
    {DType::kHalf, 'f'},      {DType::kFloat, 'f'},     {DType::kDouble, 'f'},
    {DType::kComplex64, 'c'}, {DType::kComplex128, 'c'}};

absl::Status DamagedHeader() { return DataLoss("the .npy header is damaged"); }

// The header is a Python dictionary. This is the rest of it after `key`'s
// colon.
absl::string_view ValueOf(absl::string_view header, absl::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == absl::string_view::npos) return "";
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::Status ParseType(absl::string_view text, ArrayLayout& layout) {
  if (absl::StartsWith(text, "[")) {
    return InvalidArgument(
        "this is a structured array; save each field as an array of its own");
  }
  if (text.empty()) return DamagedHeader();
  text = text.substr(1, text.find(text[0], 1) - 1);  // Within its quotes.
  if (text.size() < 2 || !absl::StrContains("<>|=", text[0]))
    return DamagedHeader();
  const char kind = text[1];
  if (kind == 'O') {
    return InvalidArgument(
        "this array holds pickled Python objects; give its rows one length and "
        "one type, such as with array.astype(np.float32) or array.astype(str), "
        "and save it again");
  }
  layout.big_endian = text[0] == '>';
  uint32_t size = 0;
  if (absl::SimpleAtoi(text.substr(2), &size)) {
    layout.is_utf32 = kind == 'U';
    layout.item_bytes = int64_t{size} * (layout.is_utf32 ? 4 : 1);
    if (kind == 'S' || kind == 'U') layout.dtype = DType::kString;
    for (const auto& [dtype, letter] : kKinds) {
      if (letter == kind && ElementSize(dtype) == size) layout.dtype = dtype;
    }
  }
  if (layout.dtype != DType::kInvalid) return absl::OkStatus();
  return InvalidArgument("no tensor has NumPy's type '",
                         absl::CHexEscape(text.substr(0, 20)),
                         "'; convert the array with astype and save it again");
}

absl::Status ParseShape(absl::string_view text, Shape& shape) {
  if (!absl::ConsumePrefix(&text, "(") || !absl::StrContains(text, ')'))
    return DamagedHeader();
  for (absl::string_view dim : absl::StrSplit(text.substr(0, text.find(')')),
                                              ',', absl::SkipWhitespace())) {
    absl::ConsumeSuffix(&dim, "L");  // As Python 2 wrote.
    if (!absl::SimpleAtoi(dim, &shape.emplace_back()) || shape.back() < 0)
      return DamagedHeader();
  }
  return absl::OkStatus();
}

// A matrix of bytes with a string in each row.
absl::StatusOr<Tensor> PadStrings(const Tensor& strings, int64_t width) {
  for (const std::string& text : strings.flat<std::string>())
    width = std::max<int64_t>(width, std::ssize(text));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor padded, Tensor::Allocate(DType::kUint8, {strings.size(), width}));
  SetZero(padded);
  for (int64_t row = 0; row < strings.size(); ++row)
    std::ranges::copy(strings.data<std::string>()[row],
                      padded.raw() + row * width);
  return padded;
}

absl::StatusOr<Tensor> WidenBfloat16(const Tensor& narrow) {
  TROUPE_ASSIGN_OR_RETURN(Tensor wide,
                          Tensor::Allocate(DType::kFloat, narrow.shape()));
  for (int64_t i = 0; i < wide.size(); ++i)
    wide.data<uint32_t>()[i] = uint32_t{narrow.data<Bfloat16>()[i].bits} << 16;
  return wide;
}

std::string MakeHeader(const std::string& type, const Shape& shape) {
  std::string text = absl::StrCat(
      "{'descr': '", type, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  const size_t preamble = kNpyMagic.size() + 4;
  while ((preamble + text.size() + 1) % kHeaderAlignment != 0) text += ' ';
  text += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kNpyMagic, absl::string_view(version_and_length, 4),
                      text);
}

}  // namespace

absl::StatusOr<ArrayLayout> ParseNpyHeader(absl::string_view file) {
  absl::string_view rest = file;
  if (!absl::ConsumePrefix(&rest, kNpyMagic) || rest.size() < 6)
    return DamagedHeader();
  const int version = static_cast<unsigned char>(rest[0]);
  if (version < 1 || version > 3)
    return InvalidArgument("version ", version, " of .npy is unknown");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, rest.data() + 2, length_bytes);
  rest.remove_prefix(2 + length_bytes);
  if (length > kMaxNpyHeaderBytes)
    return InvalidArgument("the .npy header has ", length,
                           " bytes, and the limit is 64 KiB");
  if (length > rest.size()) return DamagedHeader();
  const absl::string_view header = rest.substr(0, length);

  ArrayLayout layout;
  layout.offset = header.end() - file.begin();
  TROUPE_RETURN_IF_ERROR(ParseType(ValueOf(header, "descr"), layout));
  TROUPE_RETURN_IF_ERROR(ParseShape(ValueOf(header, "shape"), layout.shape));
  const absl::string_view order = ValueOf(header, "fortran_order");
  layout.column_major = absl::StartsWith(order, "True");
  if (!layout.column_major && !absl::StartsWith(order, "False"))
    return DamagedHeader();
  return layout;
}

absl::StatusOr<EncodedNpy> EncodeNpy(const Tensor& array,
                                     const std::optional<NpyWhole>& whole) {
  Shape shape = array.shape();
  if (whole) shape[0] = whole->rows;
  if (array.dtype() == DType::kString) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor padded,
                            PadStrings(array, whole ? whole->string_bytes : 1));
    return EncodedNpy{MakeHeader(absl::StrCat("|S", padded.dim(1)), shape),
                      padded};
  }
  if (array.dtype() == DType::kBfloat16) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor wide, WidenBfloat16(array));
    return EncodeNpy(wide, whole);
  }
  for (const auto& [dtype, letter] : kKinds) {
    if (dtype != array.dtype()) continue;
    const size_t size = ElementSize(dtype);
    const std::string type =
        absl::StrCat(size == 1 ? "|" : "<", std::string(1, letter), size);
    return EncodedNpy{MakeHeader(type, shape), array};
  }
  return Unimplemented("NumPy has no type for ", array.dtype());
}

}  // namespace troupe
