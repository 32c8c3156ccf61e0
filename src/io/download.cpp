#include "io/download.h"

#include <curl/curl.h>
#include <glib.h>

#include <thread>

#include "base/machine.h"
#include "base/progress.h"
#include "base/text.h"
#include "io/archive.h"
#include "io/cache.h"

namespace flashcaps::io {
namespace {

constexpr int kAttempts = 3;
constexpr curl_off_t kLargestDownload = curl_off_t{4} << 30;

struct Transfer {
  CURL* curl;
  OutputFile file;
  std::optional<Progress> progress;
  std::exception_ptr failure;
};

size_t receive(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  try {
    transfer->file.write({bytes, count});
    if (!transfer->progress) {
      curl_off_t total = 0;
      curl_easy_getinfo(transfer->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
      transfer->progress.emplace("MiB", 0, total >> 20);
    }
    transfer->progress->advance(static_cast<int64_t>(transfer->file.size() >> 20));
    return count;
  } catch (...) {
    transfer->failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

struct Failure {
  std::string cause;
  bool may_pass = true;
};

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

auto prepare(const Request& request) {
  std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, request.url.c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  // Networks that inspect TLS name their authority here. The curl command reads it, but the library does not.
  if (const auto authorities = environment("SSL_CERT_FILE"))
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
  Transfer transfer{curl.get(), OutputFile(to)};
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &transfer);
  const CURLcode outcome = curl_easy_perform(curl.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  transfer.file.close(true);
  headers = headers_of(curl.get());
  if (outcome == CURLE_OK) return std::nullopt;
  if (outcome != CURLE_HTTP_RETURNED_ERROR) return Failure{curl_easy_strerror(outcome)};
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  return Failure{fmt::format("the server answered {}", status), status >= 500 || status == 408 || status == 429};
}

std::optional<std::string> verify(const Download& download, const Path& file) {
  const std::unique_ptr<GChecksum, void (*)(GChecksum*)> sum(g_checksum_new(G_CHECKSUM_MD5), g_checksum_free);
  const auto add = [&](std::string_view bytes) {
    g_checksum_update(sum.get(), reinterpret_cast<const guchar*>(bytes.data()), std::ssize(bytes));
  };
  try {
    download.md5_of_contents ? read_uncompressed(file, add) : add(map_file(file).view);
  } catch (const Error&) {
    return "the file came damaged";
  }
  if (g_checksum_get_string(sum.get()) == download.md5) return std::nullopt;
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
  const std::unique_ptr<const char, int (*)(const char*)> cleaner(partial.c_str(), std::remove);
  note(fmt::format("downloading {}", request.url));
  for (int attempt = 1;; ++attempt) {
    Headers headers;
    std::optional<Failure> failure = fetch(request, partial, headers);
    if (!failure) {
      const std::optional<std::string> fault = accept(headers);
      if (!fault) return;
      failure = Failure{*fault};
    }
    if (attempt == kAttempts || !failure->may_pass)
      throw SystemError(0, "cannot download {}: {}. {}", request.url, failure->cause, request.advice);
    warn(fmt::format("{}; trying again", failure->cause));
    std::this_thread::sleep_for(std::chrono::seconds(attempt));
  }
}

void download_once(const Download& file, const Path& to) {
  const CacheLock lock(to.parent_path());
  if (std::filesystem::exists(to)) return;
  const Path partial = Path(to).concat(kPartialSuffix);
  download({file.url, "Try again later, or fetch the files yourself and give their folder as the data"}, partial,
           [&](const Headers& /*headers*/) {
             std::optional<std::string> fault = verify(file, partial);
             if (!fault) std::filesystem::rename(partial, to);
             return fault;
           });
}

}  // namespace flashcaps::io
