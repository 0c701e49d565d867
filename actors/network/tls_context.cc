#include "actors/network/tls_context.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/escaping.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

struct Free {
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(X509* certificate) const { X509_free(certificate); }
};
using Bio = std::unique_ptr<BIO, Free>;
using Key = std::unique_ptr<EVP_PKEY, Free>;
using Certificate = std::unique_ptr<X509, Free>;

// A host program may exit with connections open, whose threads still use TLS.
void KeepOpenSslAtExit() { OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr); }

// OpenSSL's own socket writer raises SIGPIPE, which would end a host program.
int SendQuietly(BIO* bio, const char* bytes, int size) {
  BIO_clear_retry_flags(bio);
  const ssize_t sent =
      send(static_cast<int>(reinterpret_cast<intptr_t>(BIO_get_data(bio))),
           bytes, size, MSG_NOSIGNAL);
  if (sent < 0 && (errno == EAGAIN || errno == EINTR)) BIO_set_retry_write(bio);
  return static_cast<int>(sent);
}

// NOLINTNEXTLINE(google-runtime-int)
long AllowOnlyFlush(BIO* /*bio*/, int command, long /*size*/, void* /*data*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

// TLS itself proves that the peer holds the certificate's key. No dates are
// checked, so clocks need not agree.
int AcceptOnlyOwnCertificate(X509_STORE_CTX* offered, void* context) {
  if (X509_cmp(X509_STORE_CTX_get0_cert(offered),
               SSL_CTX_get0_certificate(static_cast<SSL_CTX*>(context))) == 0)
    return 1;
  X509_STORE_CTX_set_error(offered, X509_V_ERR_CERT_UNTRUSTED);
  return 0;
}

int NeverAskForPassword(char* /*buffer*/, int /*size*/, int /*writing*/,
                        void* /*state*/) {
  return -1;
}

bool SignItself(X509* certificate, EVP_PKEY* key) {
  X509_NAME* name = X509_get_subject_name(certificate);
  return X509_NAME_add_entry_by_NID(
             name, NID_commonName, MBSTRING_ASC,
             reinterpret_cast<const unsigned char*>("troupe"), -1, -1,
             0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), 0) != nullptr &&
         ASN1_TIME_set_string(X509_getm_notAfter(certificate),
                              "99991231235959Z") == 1 &&
         X509_set_pubkey(certificate, key) == 1 &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

}  // namespace

absl::StatusOr<std::string> TlsContext::MakeCredentials() {
  KeepOpenSslAtExit();
  // Unlike Ed25519, it is accepted by every release of OpenSSL's FIPS mode.
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  const Bio text(BIO_new(BIO_s_mem()));
  if (!key || !certificate || !text ||
      !SignItself(certificate.get(), key.get()) ||
      PEM_write_bio_PrivateKey(text.get(), key.get(), nullptr, nullptr, 0,
                               nullptr, nullptr) != 1 ||
      PEM_write_bio_X509(text.get(), certificate.get()) != 1) {
    return Internal("OpenSSL cannot make a P-256 key and certificate");
  }
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(text.get(), &bytes);
  return std::string(bytes, size);
}

TlsContext::TlsContext(std::string source)
    : source_(std::move(source)),
      context_(SSL_CTX_new(TLS_method())),
      socket_method_(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "quiet socket")) {}

TlsContext::~TlsContext() {
  SSL_CTX_free(context_);
  BIO_meth_free(socket_method_);
}

absl::StatusOr<std::shared_ptr<const TlsContext>> TlsContext::Create(
    const std::string& credentials, const std::string& source) {
  KeepOpenSslAtExit();
  const std::shared_ptr<const TlsContext> tls(new TlsContext(source));
  SSL_CTX* context = tls->context_;
  if (context == nullptr || tls->socket_method_ == nullptr)
    return Internal("OpenSSL cannot be set up");
  const auto text = [&] {
    return Bio(BIO_new_mem_buf(credentials.data(),
                               static_cast<int>(credentials.size())));
  };
  const Key key(PEM_read_bio_PrivateKey(text().get(), nullptr,
                                        NeverAskForPassword, nullptr));
  const Certificate certificate(
      PEM_read_bio_X509(text().get(), nullptr, NeverAskForPassword, nullptr));
  if (!key || !certificate ||
      SSL_CTX_use_cert_and_key(context, certificate.get(), key.get(), nullptr,
                               1) != 1) {
    ERR_clear_error();
    return Unauthenticated(
        source, " does not hold a private key and its certificate",
        EVP_default_properties_is_fips_enabled(nullptr) != 0
            ? " of a type that OpenSSL's FIPS mode accepts"
            : "",
        "; copy the cluster's file there, or delete it to have a new one made");
  }
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                     nullptr);
  SSL_CTX_set_cert_verify_callback(context, AcceptOnlyOwnCertificate, context);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE |
                                SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_NO_AUTO_CHAIN);
  BIO_meth_set_write(tls->socket_method_, SendQuietly);
  BIO_meth_set_ctrl(tls->socket_method_, AllowOnlyFlush);
  return tls;
}

absl::StatusOr<std::string> TlsContext::SecretFor(
    const std::string& purpose) const {
  unsigned char* key = nullptr;
  const int key_size = i2d_PrivateKey(SSL_CTX_get0_privatekey(context_), &key);
  if (key_size <= 0) return Internal("OpenSSL cannot encode the key");
  std::array<char, SHA256_DIGEST_LENGTH> secret{};
  const bool is_made =
      HMAC(EVP_sha256(), key, key_size,
           reinterpret_cast<const unsigned char*>(purpose.data()),
           purpose.size(), reinterpret_cast<unsigned char*>(secret.data()),
           nullptr) != nullptr;
  OPENSSL_clear_free(key, key_size);
  if (!is_made) return Internal("OpenSSL cannot compute an HMAC");
  return absl::BytesToHexString({secret.data(), secret.size()});
}

SSL* TlsContext::NewConnection(int socket) const {
  Bio writer(BIO_new(socket_method_));
  Bio reader(BIO_new_socket(socket, BIO_NOCLOSE));
  SSL* connection = writer && reader ? SSL_new(context_) : nullptr;
  if (connection == nullptr) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  BIO_set_data(writer.get(), reinterpret_cast<void*>(intptr_t{socket}));
  BIO_set_init(writer.get(), 1);
  SSL_set_bio(connection, reader.release(), writer.release());
  return connection;
}

}  // namespace troupe
