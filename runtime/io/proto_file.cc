#include "runtime/io/proto_file.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/tensor.pb.h"
#include "runtime/core/near_names.h"
#include "runtime/core/status.h"
#include "runtime/device/file_access.h"
#include "runtime/io/text_tokens.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

namespace protobuf = google::protobuf;

constexpr int kMaxNesting = 100;
constexpr size_t kMaxBytes = std::numeric_limits<int>::max();

// The parser reports an unknown field as a warning, worded
//   Message type "T" has no field named "f".
// That is an error everywhere but inside a message that Troupe does not read.
class FirstError final : public protobuf::io::ErrorCollector {
 public:
  explicit FirstError(std::string source) : source_(std::move(source)) {}

  void AddError(int line, int column, const std::string& message) override {
    status_.Update(InvalidArgument(
        source_, ":", line + 1, ":", column + 1, ": ", message,
        absl::StrContains(message, "escape sequence")
            ? " A backslash starts an escape; in a path, write /."
            : ""));
  }

  void AddWarning(int line, int column, const std::string& message) override {
    const std::vector<std::string> parts = absl::StrSplit(message, '"');
    if (parts.size() < 4 || !status_.ok() ||
        std::ranges::count(parts, pb::Unread::descriptor()->full_name()) > 0)
      return;
    if (!absl::StartsWith(message, "Message type"))
      return AddError(line, column,
                      absl::StrCat("there is no field '[", parts[1], "]'"));
    std::vector<absl::string_view> fields;
    if (const auto* type =
            protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
                parts[1])) {
      for (int i = 0; i < type->field_count(); ++i)
        fields.emplace_back(type->field(i)->name());
    }
    const std::string near = SuggestNames(parts[3], fields);
    AddError(line, column,
             absl::StrCat("there is no field '", parts[3], "'",
                          near.empty() ? ", only " + absl::StrJoin(fields, ", ")
                                       : near));
  }

  const absl::Status& status() const { return status_; }

 private:
  std::string source_;
  absl::Status status_;
};

// Text spells out a packed message under its name in TensorFlow's package.
class PackedTypeFinder final : public protobuf::TextFormat::Finder {
 public:
  const protobuf::Descriptor* FindAnyType(
      const protobuf::Message& /*message*/, const std::string& /*prefix*/,
      const std::string& name) const override {
    const protobuf::Descriptor* unread = pb::Unread::descriptor();
    const protobuf::Descriptor* own =
        unread->file()->pool()->FindMessageTypeByName(
            absl::StrCat(unread->file()->package(), ".",
                         absl::StripPrefix(name, "tensorflow.")));
    return own != nullptr ? own : unread;
  }
};

// Binary protobufs of any size have control bytes near their start.
bool LooksLikeText(absl::string_view bytes) {
  bytes = bytes.substr(0, 4096);
  return IsUtf16(bytes) ||
         std::none_of(bytes.begin(), bytes.end(), [](unsigned char byte) {
           return byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t';
         });
}

absl::Status CheckSize(size_t bytes, const std::string& source) {
  if (bytes <= kMaxBytes) return absl::OkStatus();
  return InvalidArgument(source, " is over 2 GiB, the limit for a protobuf");
}

}  // namespace

// Looks at the size first, since a memory cap may leave no room to map it.
absl::StatusOr<Tensor> MapProtoFile(const std::string& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (!error) TROUPE_RETURN_IF_ERROR(CheckSize(size, path));
  return MapFile(path);
}

absl::Status ParseTextProto(absl::string_view text, const std::string& source,
                            protobuf::Message& message,
                            protobuf::TextFormat::ParseInfoTree* locations) {
  TROUPE_RETURN_IF_ERROR(CheckSize(text.size(), source));
  std::string plain;
  if (MayNeedCleaning(text)) {
    TROUPE_ASSIGN_OR_RETURN(plain, AsPlainText(text, source));
    TROUPE_RETURN_IF_ERROR(CheckSize(plain.size(), source));
    text = plain;
  }
  FirstError errors(source);
  const PackedTypeFinder finder;
  protobuf::TextFormat::Parser parser;
  parser.SetFinder(&finder);
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(locations);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  protobuf::io::ArrayInputStream input(text.data(),
                                       static_cast<int>(text.size()));
  if (!parser.Parse(&input, &message))
    errors.AddError(0, 0, "this is not protobuf text");
  TROUPE_RETURN_IF_ERROR(errors.status());
  return CheckNoOctal(text, source);
}

absl::Status ReadTextProto(const std::string& path, protobuf::Message& message,
                           protobuf::TextFormat::ParseInfoTree* locations) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor file, MapProtoFile(path));
  return ParseTextProto({file.raw(), file.bytes()}, path, message, locations);
}

absl::Status ReadProto(const std::string& path, protobuf::Message& message) {
  return ReadProto(path, message, [&](const Tensor& file) {
    return message.ParseFromArray(file.raw(), static_cast<int>(file.bytes()));
  });
}

absl::Status ReadProto(const std::string& path, protobuf::Message& message,
                       absl::FunctionRef<bool(const Tensor&)> parse_binary) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor file, MapProtoFile(path));
  const absl::string_view bytes(file.raw(), file.bytes());
  if (absl::StartsWith(bytes, "version https://git-lfs."))
    return InvalidArgument(
        path, " only points to a file in Git LFS; run 'git lfs pull'");
  if (LooksLikeText(bytes)) return ParseTextProto(bytes, path, message);
  if (parse_binary(file)) return absl::OkStatus();
  // It was meant as text, and has a stray byte or another encoding.
  if (absl::EndsWithIgnoreCase(path, "txt"))
    return ParseTextProto(bytes, path, message);
  return InvalidArgument(path, " is not a ", message.GetDescriptor()->name(),
                         " in binary or text form, or is cut short");
}

absl::Status AddProtoFile(const std::string& path, Crc32c& checksum) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor file, MapProtoFile(path));
  const absl::string_view bytes(file.raw(), file.bytes());
  if (!LooksLikeText(bytes)) {
    checksum.Add(bytes);
  } else if (!MayNeedCleaning(bytes)) {
    AddTokens(bytes, checksum);
  } else {
    TROUPE_ASSIGN_OR_RETURN(const std::string text, AsPlainText(bytes, path));
    AddTokens(text, checksum);
  }
  return absl::OkStatus();
}

}  // namespace troupe
