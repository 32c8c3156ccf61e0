#include "io/download.h"

#include <curl/curl.h>

#include <regex>
#include <thread>

#include "base/host.h"
#include "base/machine.h"
#include "base/progress.h"
#include "base/text.h"
#include "io/archive.h"
#include "io/cache.h"
#include "io/digest.h"

namespace flashcaps::io {
namespace {

constexpr int kAttempts = 3;
constexpr curl_off_t kLargestDownload = curl_off_t{4} << 30;

constexpr long kPartialContent = 206;
constexpr long kNotFound = 404;
constexpr long kTooManyRequests = 429;
constexpr long kRangeNotSatisfiable = 416;

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

uint64_t size_of(const Path& partial) {
  return std::filesystem::exists(partial) ? std::filesystem::file_size(partial) : 0;
}

struct Transfer {
  CURL* curl;
  Path path;
  uint64_t had;  // Bytes from an earlier attempt.
  std::optional<OutputFile> file;
  std::optional<Progress> progress;
  std::exception_ptr failure;
};

size_t receive(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  try {
    if (!transfer->file) {
      // A server that knows no ranges sends the whole file again.
      if (status_of(transfer->curl) != kPartialContent) transfer->had = 0;
      transfer->file = transfer->had > 0 ? OutputFile::appending(transfer->path) : OutputFile(transfer->path);
      curl_off_t total = 0;
      curl_easy_getinfo(transfer->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
      transfer->progress.emplace("MiB", transfer->had >> 20, (static_cast<int64_t>(transfer->had) + total) >> 20);
    }
    transfer->file->write({bytes, count});
    transfer->progress.value().advance(static_cast<int64_t>((transfer->had + transfer->file->size()) >> 20));
    return count;
  } catch (...) {
    transfer->failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

struct Failure {
  std::string cause;
  bool may_pass = true;
  long status = 0;  // Of the server's answer, if it gave one.
};

// What a server that limits requests asks for. The hub's `RateLimit` is like "resolvers";r=0;t=55, and its windows last
// five minutes.
std::optional<int64_t> seconds_to_wait(const Headers& headers) {
  constexpr int64_t kLongestWait = 300;
  for (const auto& [name, pattern] :
       {std::pair{"ratelimit", R"(; *t *= *(\d{1,9}))"}, {"retry-after", R"(^(\d{1,9})$)"}}) {
    const std::string value = headers.contains(name) ? headers.at(name).substr(0, 200) : "";
    if (std::smatch match; std::regex_search(value, match, std::regex(pattern)))
      return std::min<int64_t>(std::stoll(match[1]), kLongestWait) + 1;
  }
  return std::nullopt;
}

void wait_for(int64_t seconds) {
  for (int64_t tenth = 0; tenth < 10 * seconds; ++tenth) {
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

Headers headers_of(CURL* curl) {
  long redirects = 0;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
  Headers headers;
  for (int response = 0; response <= redirects; ++response) {
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl, CURLH_HEADER, response, header)) != nullptr;) {
      headers.try_emplace(lower_case(header->name), header->value);
    }
  }
  return headers;
}

// The file of trusted authorities. The wheel's libcurl knows none by itself, and no libcurl reads the variable by which
// networks that inspect TLS name theirs.
std::optional<std::string> certificate_authorities() {
  if (auto named = environment("SSL_CERT_FILE")) return named;
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::filesystem::exists(file)) return file;
  }
  return std::nullopt;
}

auto prepare(const Request& request) {
  std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, request.url.c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (const auto authorities = certificate_authorities())
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO, authorities->c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_MAXFILESIZE_LARGE, kLargestDownload);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, request.stall_seconds);
  return curl;
}

std::optional<Failure> fetch(const Request& request, const Path& to, Headers& headers) {
  const auto curl = prepare(request);
  Transfer transfer{curl.get(), to, size_of(to)};
  if (transfer.had > kLargestDownload) return Failure{"it is larger than the limit of 4 GiB", false};
  if (transfer.had > 0) curl_easy_setopt(curl.get(), CURLOPT_RANGE, fmt::format("{}-", transfer.had).c_str());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &transfer);
  const CURLcode outcome = curl_easy_perform(curl.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (transfer.file) transfer.file->close(true);
  headers = headers_of(curl.get());
  // That status means that all of the file was here already.
  const long status = status_of(curl.get());
  if (outcome == CURLE_OK || (status == kRangeNotSatisfiable && transfer.had > 0)) return std::nullopt;
  if (outcome != CURLE_HTTP_RETURNED_ERROR) return Failure{curl_easy_strerror(outcome)};
  return Failure{fmt::format("the server answered {}", status),
                 status >= 500 || status == 408 || status == kTooManyRequests, status};
}

std::optional<std::string> verify(const Download& download, const Path& file) {
  Digest sum("MD5");
  const auto add = [&](std::string_view bytes) { sum.add(bytes); };
  try {
    download.md5_of_contents ? read_uncompressed(file, add) : add(map_file(file).view);
  } catch (const Error&) {
    return "the file came damaged";
  }
  if (sum.finish() == download.md5) return std::nullopt;
  return "its checksum is wrong";
}

}  // namespace

Headers ask_headers(const Request& request) {
  const auto curl = prepare(request);
  curl_easy_setopt(curl.get(), CURLOPT_NOBODY, 1L);
  return curl_easy_perform(curl.get()) == CURLE_OK ? headers_of(curl.get()) : Headers();
}

void download(const Request& request, const Path& partial,
              const std::function<std::optional<std::string>(const Headers&)>& accept) {
  note(fmt::format("downloading {}", request.url));
  uint64_t furthest = size_of(partial);
  for (int attempt = 1;; ++attempt) {
    Headers headers;
    std::optional<Failure> failure = fetch(request, partial, headers);
    if (!failure) {
      const std::optional<std::string> fault = accept(headers);
      if (!fault) return;
      failure = Failure{*fault};
      std::filesystem::remove(partial);
    } else if (size_of(partial) > furthest) {
      furthest = size_of(partial);
      attempt = 1;  // A poor line gets there in the end.
    }
    if (failure->status == kNotFound)
      throw NotOnServer(0, "cannot download {}: {}. {}", request.url, failure->cause, request.advice);
    const bool is_limited = failure->status == kTooManyRequests;
    const std::string access =
        is_limited || failure->status == 401 || failure->status == 403 ? request.access_advice : "";
    if (attempt == kAttempts || !failure->may_pass)
      throw SystemError(0, "cannot download {}: {}. {}{}", request.url, failure->cause, access, request.advice);
    const int64_t seconds = is_limited ? seconds_to_wait(headers).value_or(attempt) : attempt;
    warn(trimmed(fmt::format("{}; trying again in {} s. {}", failure->cause, seconds, access)));
    wait_for(seconds);
  }
}

void download_once(const Download& file, const Path& to) {
  const CacheLock lock(to.parent_path());
  if (std::filesystem::exists(to)) return;
  const Path partial = Path(to).concat(kPartialSuffix);
  const auto accept = [&](const Headers& /*headers*/) {
    std::optional<std::string> fault = verify(file, partial);
    if (!fault) std::filesystem::rename(partial, to);
    return fault;
  };
  for (const std::string& url : file.urls) {
    const bool is_last = &url == &file.urls.back();
    try {
      return download({url, is_last ? "Try again later, set FLASHCAPS_MIRROR to a server with a copy, or fetch the "
                                      "files yourself and give their folder as the data"
                                    : "Trying another source"},
                      partial, accept);
    } catch (const SystemError& error) {
      if (is_last || error.code != 0) throw;
      warn(error.what());
    }
  }
}

}  // namespace flashcaps::io
