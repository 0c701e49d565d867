#include "runtime/data/array_file.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/data/archive.h"
#include "runtime/data/npy.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

constexpr char kMemberSuffix[] = ".npy";

absl::string_view BytesOf(const Tensor& tensor) {
  return {tensor.raw(), tensor.bytes()};
}

// An IDX file starts with two nulls, its type and its rank.
DType IdxType(absl::string_view file) {
  constexpr std::pair<char, DType> kTypes[] = {
      {0x08, DType::kUint8}, {0x09, DType::kInt8},  {0x0B, DType::kInt16},
      {0x0C, DType::kInt32}, {0x0D, DType::kFloat}, {0x0E, DType::kDouble}};
  if (file.size() < 4 || file[0] != 0 || file[1] != 0) return DType::kInvalid;
  for (const auto& [code, dtype] : kTypes) {
    if (file[2] == code) return dtype;
  }
  return DType::kInvalid;
}

absl::StatusOr<ArrayLayout> ParseIdxHeader(absl::string_view file) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  ArrayLayout layout;
  layout.dtype = IdxType(file);
  layout.item_bytes = static_cast<int64_t>(ElementSize(layout.dtype));
  layout.big_endian = true;
  layout.offset = 4 + 4 * bytes[3];
  if (std::ssize(file) < layout.offset)
    return DataLoss("the IDX header is cut short");
  for (const uint8_t* dim = bytes + 4; dim < bytes + layout.offset; dim += 4)
    layout.shape.push_back(int64_t{dim[0]} << 24 | dim[1] << 16 | dim[2] << 8 |
                           dim[3]);
  return layout;
}

absl::StatusOr<ArrayLayout> ParseHeader(absl::string_view file) {
  if (absl::StartsWith(file, kNpyMagic)) return ParseNpyHeader(file);
  if (IdxType(file) != DType::kInvalid) return ParseIdxHeader(file);
  if (file.empty()) return InvalidArgument("the file is empty");
  if (absl::StartsWith(file, "\x80")) {
    return InvalidArgument(
        "this is a Python pickle; load it in Python and save the array with "
        "np.save");
  }
  return InvalidArgument(
      "this is not a .npy, .npz or IDX file; save the array with np.save");
}

// How much of an array's file to unpack.
enum class Extent { kHeader, kWhole };
constexpr int64_t kMaxHeaderBytes = int64_t{128} << 10;

// Enough to tell a file's format.
absl::StatusOr<std::string> MagicOf(const FileRange& file) {
  return file.Part(0, 8).Text();
}

absl::StatusOr<Tensor> GunzipArray(const FileRange& file, Extent extent) {
  TROUPE_ASSIGN_OR_RETURN(Tensor start, GunzipStart(file, kMaxHeaderBytes));
  // A zip archive's directory is at its end.
  if (IsZip(BytesOf(start))) return Gunzip(file);
  if (extent == Extent::kHeader) return start;
  // No more is unpacked than the header asks for, and a byte to show any
  // excess.
  TROUPE_ASSIGN_OR_RETURN(const ArrayLayout layout,
                          ParseHeader(BytesOf(start)));
  const int64_t bytes =
      NumElements({NumElements(layout.shape), layout.item_bytes});
  return GunzipStart(
      file, layout.offset + 1 + std::clamp<int64_t>(bytes, 0, INT64_MAX / 2));
}

absl::StatusOr<FileRange> GunzipIfNeeded(const FileRange& file, Extent extent) {
  TROUPE_ASSIGN_OR_RETURN(const std::string magic, MagicOf(file));
  if (!IsGzip(magic)) return file;
  TROUPE_ASSIGN_OR_RETURN(Tensor unpacked, GunzipArray(file, extent));
  return FileRange(std::move(unpacked));
}

absl::StatusOr<std::vector<std::string>> ArrayNames(const FileRange& file) {
  std::vector<std::string> names;
  TROUPE_ASSIGN_OR_RETURN(const std::string magic, MagicOf(file));
  if (!IsZip(magic)) return names;
  TROUPE_ASSIGN_OR_RETURN(const auto members, ListZip(file));
  for (absl::string_view name : members) {
    if (absl::ConsumeSuffix(&name, kMemberSuffix)) names.emplace_back(name);
  }
  return names;
}

absl::StatusOr<Tensor> PickMember(const FileRange& file, std::string member,
                                  Extent extent) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, ArrayNames(file));
  if (names.empty()) return InvalidArgument("this zip archive holds no arrays");
  if (member.empty() && names.size() > 1) {
    return InvalidArgument("it holds several arrays; name one of ",
                           absl::StrJoin(names, ", "));
  }
  if (member.empty()) member = names[0];
  if (std::ranges::count(names, member) == 0) {
    return NotFound("it has no array '", member, "'; it has ",
                    absl::StrJoin(names, ", "));
  }
  member += kMemberSuffix;
  return extent == Extent::kWhole ? Unzip(file, member)
                                  : UnzipStart(file, member, kMaxHeaderBytes);
}

absl::StatusOr<Tensor> Unpack(const FileRange& stored,
                              const std::string& member, Extent extent) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, GunzipIfNeeded(stored, extent));
  TROUPE_ASSIGN_OR_RETURN(const std::string magic, MagicOf(file));
  if (IsZip(magic)) return PickMember(file, member, extent);
  if (!member.empty())
    return InvalidArgument("it is not a .npz, so it has no array '", member,
                           "'");
  return file.Part(0, extent == Extent::kWhole ? file.size() : kMaxHeaderBytes)
      .Read();
}

absl::StatusOr<Tensor> DecodeFile(const FileRange& stored,
                                  const std::string& member) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor file,
                          Unpack(stored, member, Extent::kWhole));
  TROUPE_ASSIGN_OR_RETURN(const ArrayLayout layout, ParseHeader(BytesOf(file)));
  return DecodeArray(file, layout);
}

template <typename T>
absl::StatusOr<T> Naming(const std::string& source, absl::StatusOr<T> result) {
  if (result.ok() || absl::StartsWith(result.status().message(), source + ": "))
    return result;
  return Annotate(result.status(), source);
}

}  // namespace

absl::StatusOr<Tensor> ReadArray(const std::string& path,
                                 const std::string& member) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange stored, FileRange::Open(path));
  return Naming(path, DecodeFile(stored, member));
}

absl::StatusOr<ArrayLayout> DescribeArray(const std::string& path,
                                          const std::string& member) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange stored, FileRange::Open(path));
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor start,
      Naming(path, Unpack(stored, member, Extent::kHeader)));
  return Naming(path, ParseHeader(BytesOf(start)));
}

absl::StatusOr<std::vector<std::string>> ListArrays(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange stored, FileRange::Open(path));
  TROUPE_ASSIGN_OR_RETURN(
      const FileRange file,
      Naming(path, GunzipIfNeeded(stored, Extent::kHeader)));
  return Naming(path, ArrayNames(file));
}

absl::Status WriteNpy(const std::string& path, const Tensor& array,
                      const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const EncodedNpy npy, Naming(path, EncodeNpy(array)));
  return WriteFile(path, {npy.header, BytesOf(npy.body)}, disk);
}

absl::Status WriteNpz(const std::string& path,
                      const std::vector<std::pair<std::string, Tensor>>& arrays,
                      const FileSystem& disk) {
  std::vector<EncodedNpy> encoded;
  encoded.reserve(arrays.size());  // The members view its elements.
  std::vector<ZipMember> members;
  for (const auto& [name, array] : arrays) {
    TROUPE_ASSIGN_OR_RETURN(
        EncodedNpy npy,
        Naming(absl::StrCat(path, ", array ", name), EncodeNpy(array)));
    const EncodedNpy& kept = encoded.emplace_back(std::move(npy));
    members.push_back(
        {name + kMemberSuffix, {kept.header, BytesOf(kept.body)}});
  }
  return WriteZip(path, members, disk);
}

}  // namespace troupe
