#include "runtime/io/proto_file.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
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
#include "runtime/io/protos/error_collectors.h"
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
class FirstError final : public TextErrors {
 public:
  explicit FirstError(std::string source) : source_(std::move(source)) {}

  void OnError(int line, int column, absl::string_view message) override {
    status_.Update(InvalidArgument(
        source_, ":", line + 1, ":", column + 1, ": ", message,
        absl::StrContains(message, "escape sequence")
            ? " A backslash starts an escape; in a path, write /."
            : ""));
  }

  void OnWarning(int line, int column, absl::string_view message) override {
    const std::vector<std::string> parts = absl::StrSplit(message, '"');
    if (parts.size() < 4 || !status_.ok() ||
        std::ranges::count(parts, pb::Unread::descriptor()->full_name()) > 0)
      return;
    if (!absl::StartsWith(message, "Message type"))
      return OnError(line, column,
                     absl::StrCat("there is no field '[", parts[1], "]'"));
    std::vector<absl::string_view> fields;
    if (const auto* type =
            protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
                parts[1])) {
      for (int i = 0; i < type->field_count(); ++i)
        fields.emplace_back(type->field(i)->name());
    }
    const std::string near = SuggestNames(parts[3], fields);
    OnError(line, column,
            absl::StrCat(
                "there is no field '", parts[3], "'",
                near.empty() ? ", only " + absl::StrJoin(fields, ", ") : near));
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
  return IsUtf16(bytes) ||
         std::none_of(bytes.begin(), bytes.end(), [](unsigned char byte) {
           return byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t';
         });
}

// As much as LooksLikeText goes by.
absl::StatusOr<std::string> StartOfProto(const FileRange& file) {
  return file.Part(0, 4096).Text();
}

absl::Status CheckSize(size_t bytes, const std::string& source) {
  if (bytes <= kMaxBytes) return absl::OkStatus();
  return InvalidArgument(source, " is over 2 GiB, the limit for a protobuf");
}

}  // namespace

absl::StatusOr<FileRange> OpenProtoFile(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(FileRange file, FileRange::Open(path));
  TROUPE_RETURN_IF_ERROR(CheckSize(file.size(), path));
  return file;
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
    errors.OnError(0, 0, "this is not protobuf text");
  TROUPE_RETURN_IF_ERROR(errors.status());
  return CheckNoOctal(text, source);
}

absl::Status ReadTextProto(const std::string& path, protobuf::Message& message,
                           protobuf::TextFormat::ParseInfoTree* locations) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, OpenProtoFile(path));
  TROUPE_ASSIGN_OR_RETURN(const Tensor text, file.Read());
  return ParseTextProto({text.raw(), text.bytes()}, path, message, locations);
}

absl::Status ReadProto(const std::string& path, protobuf::Message& message) {
  return ReadProto(path, message,
                   [&](const FileRange& file) -> absl::StatusOr<bool> {
                     TROUPE_ASSIGN_OR_RETURN(const Tensor bytes, file.Read());
                     return message.ParseFromArray(
                         bytes.raw(), static_cast<int>(bytes.bytes()));
                   });
}

absl::Status ReadProto(
    const std::string& path, protobuf::Message& message,
    absl::FunctionRef<absl::StatusOr<bool>(const FileRange&)> parse_binary) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, OpenProtoFile(path));
  TROUPE_ASSIGN_OR_RETURN(const std::string start, StartOfProto(file));
  if (absl::StartsWith(start, "version https://git-lfs."))
    return InvalidArgument(
        path, " only points to a file in Git LFS; run 'git lfs pull'");
  if (LooksLikeText(start)) return ReadTextProto(path, message);
  TROUPE_ASSIGN_OR_RETURN(const bool is_parsed, parse_binary(file));
  if (is_parsed) return absl::OkStatus();
  // It was meant as text, and has a stray byte or another encoding.
  if (absl::EndsWithIgnoreCase(path, "txt"))
    return ReadTextProto(path, message);
  return InvalidArgument(path, " is not a ", message.GetDescriptor()->name(),
                         " in binary or text form, or is cut short");
}

absl::Status AddProtoFile(const std::string& path, Crc32c& checksum) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, OpenProtoFile(path));
  TROUPE_ASSIGN_OR_RETURN(const std::string start, StartOfProto(file));
  if (!LooksLikeText(start)) return AddFile(file, checksum);
  TROUPE_ASSIGN_OR_RETURN(std::string text, file.Text());
  if (MayNeedCleaning(text)) {
    TROUPE_ASSIGN_OR_RETURN(text, AsPlainText(text, path));
  }
  AddTokens(text, checksum);
  return absl::OkStatus();
}

}  // namespace troupe
