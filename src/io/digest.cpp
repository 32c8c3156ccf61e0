#include "io/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>

#include "base/errors.h"

namespace flashcaps::io {

Digest::Digest(const char* kind) : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit(state_.get(), EVP_get_digestbyname(kind)) != 1) throw Error("this OpenSSL has no {}", kind);
}

void Digest::add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned size = 0;
  EVP_DigestFinal(state_.get(), sum.data(), &size);
  return fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + size, ""));
}

}  // namespace flashcaps::io
