#include "client/serve/protocol/model_reports.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/escaping.h"
#include "client/serve/protocol/json/json_replies.h"
#include "client/serve/protocol/rpc_requests.h"
#include "runtime/core/status.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

const char* VersionStateName(VersionStatus::State state) {
  switch (state) {
    case VersionStatus::kLoading:
      return "LOADING";
    case VersionStatus::kAvailable:
      return "AVAILABLE";
    case VersionStatus::kUnloading:
      return "UNLOADING";
    case VersionStatus::kEnd:
      return "END";
  }
  return "UNKNOWN";
}

// A path or a damaged file may put any bytes into an error.
std::string ReportedText(absl::string_view text) {
  return IsUtf8(text) ? std::string(text) : absl::CHexEscape(text);
}

absl::StatusOr<pb::serving::SignatureDefMap> ReportedSignatures(
    const VersionInfo& version) {
  pb::serving::SignatureDefMap map;
  for (const auto& [name, saved] : version.signature_defs) {
    if (!(*map.mutable_signature_def())[name].ParseFromString(
            saved.SerializeAsString()))
      return DataLoss("the defaults of signature ", Quoted(name),
                      " are damaged");
  }
  return map;
}

}  // namespace

std::string WriteStatusJson(const std::vector<VersionStatus>& versions) {
  std::string json = R"({"model_version_status":[)";
  for (const VersionStatus& version : versions) {
    absl::StrAppend(&json, &version == versions.data() ? "" : ",",
                    R"({"version":")", version.number, R"(","state":")",
                    VersionStateName(version.state),
                    R"(","status":{"error_code":")",
                    absl::StatusCodeToString(version.error.code()),
                    R"(","error_message":)");
    AppendJsonString(ReportedText(version.error.message()), json);
    json += "}}";
  }
  return json + "]}\n";
}

std::string WriteStatusMessage(const std::vector<VersionStatus>& versions) {
  pb::serving::StatusReply reply;
  for (const VersionStatus& version : versions) {
    auto& reported = *reply.add_versions();
    reported.set_number(version.number);
    reported.set_state(version.state);
    reported.mutable_outcome()->set_code(version.error.raw_code());
    reported.mutable_outcome()->set_message(
        ReportedText(version.error.message()));
  }
  return reply.SerializeAsString();
}

absl::StatusOr<std::string> WriteMetadataJson(const VersionInfo& version) {
  TROUPE_ASSIGN_OR_RETURN(const auto map, ReportedSignatures(version));
  google::protobuf::util::JsonPrintOptions options;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  options.preserve_proto_field_names = true;
  std::string signatures;
  const auto printed =
      google::protobuf::util::MessageToJsonString(map, &signatures, options);
  if (!printed.ok())
    return Internal("cannot print the signatures: ", printed.ToString());
  std::string json = R"({"model_spec":{"name":)";
  AppendJsonString(ReportedText(version.model), json);
  absl::StrAppend(&json, R"(,"signature_name":"","version":")", version.number,
                  R"("},"metadata":{")", kSignatureDefField, R"(":)",
                  signatures, "}}\n");
  return json;
}

absl::StatusOr<std::string> WriteMetadataMessage(const VersionInfo& version) {
  TROUPE_ASSIGN_OR_RETURN(const auto map, ReportedSignatures(version));
  pb::serving::MetadataReply reply;
  *reply.mutable_model_spec() = SpecOf(version, "");
  auto& field = *reply.add_fields();
  field.set_key(kSignatureDefField);
  field.mutable_value()->set_type_url(
      "type.googleapis.com/tensorflow.serving.SignatureDefMap");
  field.mutable_value()->set_value(map.SerializeAsString());
  return reply.SerializeAsString();
}

}  // namespace troupe
