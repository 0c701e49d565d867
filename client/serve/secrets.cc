#include "client/serve/secrets.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/serve/http/client_bytes.h"
#include "proto/serving/config.pb.h"
#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/proto_file.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

constexpr size_t kMostTokenBytes = 8192;

// In UTF-8 and with LF, however an editor saved it.
absl::StatusOr<std::string> ReadSecret(const char* flag,
                                       const std::string& path) {
  const absl::StatusOr<Tensor> file = ReadWholeFile(path);
  if (!file.ok()) return Annotate(file.status(), flag);
  const absl::string_view bytes(reinterpret_cast<const char*>(file->raw()),
                                file->size());
  const absl::StatusOr<std::string> text =
      IsUtf16(bytes) ? Utf16ToUtf8(bytes) : std::string(bytes);
  if (!text.ok()) return Annotate(text.status(), path);
  return absl::StrReplaceAll(
      *text, {{"\xEF\xBB\xBF", ""}, {"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<TlsFiles> Checked(TlsFiles files, const std::string& source) {
  TROUPE_RETURN_IF_ERROR(Annotate(MakeServerTls(files).status(), source));
  return files;
}

}  // namespace

absl::StatusOr<BearerToken> BearerToken::Read(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const std::string text,
                          ReadSecret("--token-file", path));
  const absl::string_view token = absl::StripAsciiWhitespace(text);
  if (token.empty())
    return InvalidArgument("the token file ", path,
                           " is empty; `openssl rand -hex 32` makes a token");
  // gRPC's clients can send nothing else.
  if (token.size() > kMostTokenBytes ||
      !absl::c_all_of(token, absl::ascii_isprint))
    return InvalidArgument("the token file ", path,
                           " must hold one line of at most ", kMostTokenBytes,
                           " printable ASCII characters, and nothing else");
  return BearerToken(token);
}

absl::Status BearerToken::Check(absl::string_view authorization) const {
  const std::optional<absl::string_view> given = BearerTokenIn(authorization);
  if (!given)
    return Unauthenticated(
        "this server needs a token; send the header "
        "'Authorization: Bearer TOKEN'");
  if (!IsSecret(*given, token_))
    return Unauthenticated("the token is not the one in --token-file");
  return absl::OkStatus();
}

absl::StatusOr<TlsFiles> ReadTlsFiles(const std::string& certificate_path,
                                      const std::string& key_path) {
  if (certificate_path.empty() != key_path.empty())
    return InvalidArgument("give both --tls-cert and --tls-key, or neither");
  TlsFiles files;
  if (certificate_path.empty()) return files;
  TROUPE_ASSIGN_OR_RETURN(files.certificate,
                          ReadSecret("--tls-cert", certificate_path));
  TROUPE_ASSIGN_OR_RETURN(files.key, ReadSecret("--tls-key", key_path));
  return Checked(std::move(files), absl::StrCat("--tls-cert ", certificate_path,
                                                " and --tls-key ", key_path));
}

absl::StatusOr<TlsFiles> ReadSslConfig(const std::string& path) {
  pb::serving::SslConfig config;
  TROUPE_RETURN_IF_ERROR(ReadTextProto(path, config));
  if (config.server_cert().empty() || config.server_key().empty())
    return InvalidArgument(
        path, " needs server_cert and server_key, each with a PEM file's text");
  if (config.client_verify() && config.custom_ca().empty())
    return InvalidArgument(path,
                           ": client_verify needs custom_ca, the certificate "
                           "of the authority that signs the clients'");
  return Checked(
      {.certificate = config.server_cert(),
       .key = config.server_key(),
       .client_authority = config.client_verify() ? config.custom_ca() : ""},
      path);
}

}  // namespace troupe
