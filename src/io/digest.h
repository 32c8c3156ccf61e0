#pragma once

#include <memory>
#include <string>

struct evp_md_ctx_st;

namespace flashcaps::io {

// A published kind of checksum, "MD5" or "SHA256", over bytes that come in pieces.
class Digest {
 public:
  explicit Digest(const char* kind);
  void add(std::string_view bytes);
  // In hexadecimal.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> state_;
};

}  // namespace flashcaps::io
