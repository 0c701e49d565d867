#include "runtime/data/source/file_format.h"

#include <algorithm>
#include <filesystem>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/data/archive.h"
#include "runtime/data/npy.h"
#include "runtime/data/records/byte_stream.h"
#include "runtime/data/records/tfrecord.h"
#include "runtime/io/image/image.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

constexpr int64_t kTellingBytes = 128;

// Empty if the file cannot be unpacked, which its reader then reports.
std::string UnpackedStart(const DataFile& file,
                          pb::RecordIndex::Packing packing) {
  ByteStream stream(file, packing);
  stream.GrowTo(kTellingBytes).IgnoreError();
  return std::string(stream.buffered().substr(0, kTellingBytes));
}

bool EndsWithOneOf(absl::string_view name,
                   std::initializer_list<absl::string_view> endings) {
  return std::ranges::any_of(endings, [&](absl::string_view ending) {
    return absl::EndsWith(name, ending);
  });
}

absl::Status RefuseOtherFormats(absl::string_view start,
                                absl::string_view name) {
  if (absl::StartsWith(start, "\xD0\xCF\x11\xE0") ||
      (IsZip(start) && (EndsWithOneOf(name, {".xlsx", ".xlsm", ".xlsb", ".xls",
                                             ".ods", ".numbers"}) ||
                        absl::StrContains(start, "[Content_Types].xml"))))
    return InvalidArgument(
        "this is a spreadsheet's workbook; save its sheet as CSV (\"CSV "
        "UTF-8\" in Excel)");
  if (absl::StartsWith(start,
                       "\xFD"
                       "7zXZ") ||
      absl::StartsWith(start, "\x28\xB5\x2F\xFD") ||
      (absl::StartsWith(start, "BZh") && absl::StrContains(start, "1AY&SY")))
    return InvalidArgument(
        "it is compressed with xz, zstd or bzip2; unpack it, or use gzip");
  return absl::OkStatus();
}

absl::Status Identify(const DataFile& file, const InputRequest& request,
                      pb::SourceFile& found) {
  const std::string lower = absl::AsciiStrToLower(
      std::filesystem::path(found.path()).filename().string());
  const absl::string_view name = absl::StripSuffix(lower, ".gz");
  const bool is_named_records = absl::StrContains(name, "tfrec");
  const bool is_named_table = EndsWithOneOf(name, {".csv", ".tsv", ".tab"});
  TROUPE_ASSIGN_OR_RETURN(std::string start, file.ReadStart(kTellingBytes));
  auto packing = pb::RecordIndex::PLAIN;
  if (!TfRecordFormat::Starts(start)) {
    if (IsGzip(start)) {
      packing = pb::RecordIndex::GZIP;
    } else if (TfRecordFormat::Starts(
                   UnpackedStart(file, pb::RecordIndex::ZLIB)) ||
               (is_named_records && absl::StartsWith(start, "x\x9C"))) {
      packing = pb::RecordIndex::ZLIB;
    }
    start = UnpackedStart(file, packing);
  }
  found.mutable_index()->set_packing(packing);
  const auto is = [&](pb::SourceFile::Format format) {
    found.set_format(format);
    return absl::OkStatus();
  };

  if (TfRecordFormat::Starts(start)) return is(pb::SourceFile::TFRECORD);
  TROUPE_RETURN_IF_ERROR(RefuseOtherFormats(start, name));
  if (absl::StartsWith(start, kNpyMagic)) return is(pb::SourceFile::ARRAY);
  if (IsZip(start)) {
    if (request.columns.empty() || absl::EndsWith(name, ".npz"))
      return is(pb::SourceFile::ARRAY);
    return InvalidArgument("this is a zip archive; unpack the table in it");
  }
  // A table's header may start with those letters too.
  if ((absl::StartsWith(start, "PAR1") &&
       (!is_named_table || absl::StrContains(start, '\0'))) ||
      absl::EndsWith(name, ".parquet")) {
    if (packing == pb::RecordIndex::PLAIN) return is(pb::SourceFile::PARQUET);
    return InvalidArgument(
        "a Parquet file cannot be read through gzip; unpack it");
  }
  if (is_named_table || !request.columns.empty())
    return is(pb::SourceFile::CSV);
  // A shard may have no records, or a damaged first one.
  if (is_named_records ||
      (request.dtype == DType::kString && !absl::EndsWith(name, ".npy") &&
       (start.empty() ||
        (start.size() > 8 && start.substr(5, 3) == std::string(3, '\0')))))
    return is(pb::SourceFile::TFRECORD);
  const bool is_text = IsUtf16(start) || !absl::StrContains(start, '\0');
  if (!is_text && ImageFormatOf(start).ok())
    return InvalidArgument(
        "this is a picture; give the folder that has it as `images`");
  return is(is_text && !start.empty() && !absl::StartsWith(start, "\x80") &&
                    !EndsWithOneOf(name, {".npy", ".npz"})
                ? pb::SourceFile::CSV
                : pb::SourceFile::ARRAY);
}

}  // namespace

absl::StatusOr<pb::SourceFile> IdentifyFile(const std::string& path,
                                            const InputRequest& request) {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                          FileSystem::Local().KindOf(path));
  if (kind == FileKind::kFolder)
    return InvalidArgument(
        path,
        " is not a regular file but a folder; name its files with a "
        "pattern such as \"*.csv\", or give a folder of pictures as `images`");
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path));
  pb::SourceFile found;
  found.set_path(path);
  found.set_bytes(file.bytes());
  found.set_modified_ns(file.stamp().modified_ns);
  TROUPE_RETURN_IF_ERROR(Annotate(Identify(file, request, found), path));
  return found;
}

}  // namespace troupe
