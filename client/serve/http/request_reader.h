#ifndef TROUPE_CLIENT_SERVE_HTTP_REQUEST_READER_H_
#define TROUPE_CLIENT_SERVE_HTTP_REQUEST_READER_H_

#include <boost/beast/http/basic_parser.hpp>
#include <optional>

#include "client/serve/http/http_server.h"

namespace troupe {

// Makes one request from the bytes that arrive, within the limits on its size.
class RequestReader : private boost::beast::http::basic_parser<true> {
 public:
  explicit RequestReader(int64_t most_body_bytes);

  // Removes what it can use from the start of `bytes`, and stops at the ends of
  // the header and of the request. The rest must be offered again. Gives the
  // reply for a request that cannot be read.
  std::optional<HttpReply> Read(absl::string_view& bytes);

  using basic_parser::is_done;
  using basic_parser::is_header_done;

  // These need the whole header.
  using basic_parser::keep_alive;
  bool expects_continue() const;
  // The reply for a body that is too large, or cannot be decoded.
  std::optional<HttpReply> CheckHeader() const;

  // Undoes the whole body's Content-Encoding, or gives the reply.
  std::optional<HttpReply> Inflate();

  HttpRequest& request() { return request_; }

 private:
  using Text = boost::beast::string_view;
  using Error = boost::beast::error_code;

  bool IsCompressed() const;
  HttpReply TooLarge() const;

  void on_request_impl(boost::beast::http::verb, Text method, Text target,
                       int version, Error&) override;
  void on_field_impl(boost::beast::http::field, Text name, Text value,
                     Error&) override;
  size_t on_body_impl(Text piece, Error& error) override;
  size_t on_chunk_body_impl(uint64_t, Text piece, Error& error) override {
    return on_body_impl(piece, error);
  }
  void on_response_impl(int, Text, int, Error&) override {}
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t, Text, Error&) override {}
  void on_finish_impl(Error&) override {}
  // NOLINTNEXTLINE: only later releases of Boost have this to override.
  void on_trailer_field_impl(boost::beast::http::field, Text, Text, Error&) {}

  const int64_t most_body_bytes_;
  HttpRequest request_;
  int version_ = 0;  // 10 or 11.
  size_t header_bytes_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_SERVE_HTTP_REQUEST_READER_H_
