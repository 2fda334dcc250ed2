#include "serving/http_server.h"

// Asio's coroutines are not used, and those of Boost 1.74 do not compile with every compiler.
#define BOOST_ASIO_DISABLE_CO_AWAIT
#define BOOST_BEAST_USE_STD_STRING_VIEW

#include <fmt/format.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <thread>
#include <tuple>
#include <unordered_set>

#include "base/clock.h"
#include "base/messages.h"
#include "base/network.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, asio::io_context::executor_type>;

constexpr std::uint32_t kMostHeaderBytes = 16 << 10;
constexpr std::size_t kReadBytes = 64 << 10;
constexpr double kIdleSeconds = 120;
/// A client gets so long to read a last answer, or to deliver a request that was under way when the server began to
/// stop. Closing at once would lose either.
constexpr double kGraceSeconds = 0.5;
constexpr auto kSweepInterval = std::chrono::milliseconds(50);

class Connection;

/// One thread of the server, with its handler and its connections. It ends those whose deadline has passed.
struct EventLoop {
  void sweep();
  /// Makes `run` return once all connections have ended.
  void drain();
  void run();

  const ServeOptions& options;
  std::atomic<int>& open_connections;
  std::unique_ptr<HttpHandler> handler;
  std::unordered_set<Connection*> connections{};
  std::optional<double> drains_since{};
  asio::io_context context{1};
  asio::steady_timer timer{context};
};

// NOLINTBEGIN(misc-no-recursion): each step only starts the next, which the event loop calls

/// Reads one client's requests and writes the answers, one at a time. It lives as long as it waits for something.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, EventLoop& loop) : socket_(std::move(socket)), loop_(loop) {
    loop.connections.insert(this);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    loop_.connections.erase(this);
    --loop_.open_connections;
  }

  void start() {
    ErrorCode ignored;
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
    if (++loop_.open_connections <= loop_.options.max_connections) return await_request();
    refuse(Status::kBusy,
           fmt::format("the server has its limit of {}.",
                       counted(static_cast<std::uint64_t>(loop_.options.max_connections), "connection")));
  }

  void end_if_late(double time) {
    if (state_ == State::kIdle && loop_.drains_since)
      deadline_ = std::min(deadline_, *loop_.drains_since + kGraceSeconds);
    if (time < deadline_) return;
    ErrorCode ignored;
    // A request that is cancelled still gets an answer.
    state_ == State::kReading ? socket_.cancel(ignored) : socket_.close(ignored);
  }

 private:
  enum class State : std::uint8_t { kIdle, kReading, kWriting, kClosing };
  using Step = void (Connection::*)(ErrorCode, std::size_t);

  auto then(Step step) {
    return [self = shared_from_this(), step](ErrorCode error, std::size_t bytes) { ((*self).*step)(error, bytes); };
  }

  void enter(State state, double seconds) {
    state_ = state;
    deadline_ = now() + seconds;
  }

  void await_request() {
    parser_.reset();
    response_ = {};
    if (buffer_.size() > 0) return read_head({}, 0);
    enter(State::kIdle, kIdleSeconds);
    socket_.async_read_some(buffer_.prepare(kReadBytes), then(&Connection::read_head));
  }

  void read_head(ErrorCode error, std::size_t bytes) {
    if (error) return;
    buffer_.commit(bytes);
    enter(State::kReading, loop_.options.timeout);
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(loop_.options.max_body);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::screen));
  }

  HttpHead head() const {
    const auto& request = parser_->get();
    return {request.method_string(),
            request.target().substr(0, request.target().find('?')),
            request[http::field::host],
            request[http::field::authorization],
            request[http::field::content_encoding],
            request[kJsonLengthHeader]};
  }

  void screen(ErrorCode error, std::size_t /*bytes*/) {
    if (error) return fail(error);
    if (std::optional<HttpResponse> refusal = loop_.handler->screen(head())) return respond(std::move(*refusal));
    if (parser_->is_done()) return answer({}, 0);
    if (!equal_ignoring_case(parser_->get()[http::field::expect], "100-continue")) return read_body({}, 0);
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue.data(), kContinue.size()), then(&Connection::read_body));
  }

  void read_body(ErrorCode error, std::size_t /*bytes*/) {
    if (!error) http::async_read(socket_, buffer_, *parser_, then(&Connection::answer));
  }

  void answer(ErrorCode error, std::size_t /*bytes*/) {
    error ? fail(error) : respond(loop_.handler->answer(head(), parser_->get().body()));
  }

  void fail(ErrorCode error) {
    if (error == asio::error::operation_aborted)
      return refuse(Status::kTimeout, fmt::format("the request did not arrive within {} s.", loop_.options.timeout));
    if (error == http::error::body_limit)
      return refuse(Status::kTooLarge,
                    fmt::format("the body is over the limit of {}.", counted(loop_.options.max_body, "byte")));
    if (error == http::error::header_limit || error == http::error::buffer_overflow)
      return refuse(Status::kHeadersTooLarge,
                    fmt::format("the headers are over the limit of {}.", counted(kMostHeaderBytes, "byte")));
    if (error.category() == make_error_code(http::error::bad_method).category())
      refuse(Status::kBadRequest, fmt::format("the request is not HTTP/1.1: {}.", error.message()));
  }

  void refuse(Status status, const std::string& reason) {
    parser_.reset();
    respond(loop_.handler->refuse(status, reason));
  }

  void respond(HttpResponse answer) {
    enter(State::kWriting, loop_.options.timeout);
    response_.result(static_cast<unsigned>(answer.status));
    if (parser_) response_.version(parser_->get().version());
    response_.keep_alive(parser_ && parser_->is_done() && parser_->keep_alive() && !loop_.drains_since);
    response_.set(http::field::content_type, answer.content_type);
    for (const auto& [name, value] : answer.headers) response_.set(name, value);
    response_.content_length(answer.body.size());
    if (!parser_ || parser_->get().method() != http::verb::head) response_.body() = std::move(answer.body);
    http::async_write(socket_, response_, then(&Connection::go_on));
  }

  void go_on(ErrorCode error, std::size_t /*bytes*/) {
    if (error) return;
    if (response_.keep_alive()) return await_request();
    enter(State::kClosing, kGraceSeconds);
    std::ignore = socket_.shutdown(Socket::shutdown_send, error);
    buffer_.clear();
    discard(error, 0);
  }

  void discard(ErrorCode error, std::size_t /*bytes*/) {
    if (!error) socket_.async_read_some(buffer_.prepare(kReadBytes), then(&Connection::discard));
  }

  Socket socket_;
  EventLoop& loop_;
  State state_ = State::kIdle;
  double deadline_ = 0;
  boost::beast::flat_buffer buffer_{2 * kReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
};

void EventLoop::sweep() {
  const double time = now();
  for (Connection* connection : connections) connection->end_if_late(time);
  if (drains_since && connections.empty()) return;
  timer.expires_after(kSweepInterval);
  timer.async_wait([this](ErrorCode /*error*/) { sweep(); });
}

// NOLINTEND(misc-no-recursion)

void EventLoop::drain() {
  asio::post(context, [this] { drains_since = now(); });
}

void EventLoop::run() {
  for (sweep(); !context.stopped();) {
    try {
      context.run();
    } catch (const std::bad_alloc&) {
      // The connection that ran out of memory has ended, and the others go on.
    }
  }
}

}  // namespace

/// Accepts connections on the first event loop's thread, and deals them to all loops in turn.
class HttpServer::EventLoops {
 public:
  EventLoops(const Tcp::endpoint& endpoint, ServeOptions options, std::size_t threads,
             const std::function<std::unique_ptr<HttpHandler>()>& make_handler, std::atomic<int>& connections)
      : options_(std::move(options)) {
    while (loops_.size() < threads) loops_.emplace_back(new EventLoop{options_, connections, make_handler()});
    acceptor_.emplace(loops_[0]->context, endpoint);
    acceptor_->non_blocking(true);
    port_ = acceptor_->local_endpoint().port();
    pause_.emplace(loops_[0]->context);
    await_clients();
  }

  void start() {
    for (const std::unique_ptr<EventLoop>& loop : loops_) threads_.emplace_back([&loop] { loop->run(); });
  }

  void stop() {
    asio::post(loops_[0]->context, [this] {
      accept_all();
      acceptor_->close();
      for (const std::unique_ptr<EventLoop>& loop : loops_) loop->drain();
    });
    threads_.clear();
  }

  int port() const { return port_; }

 private:
  // NOLINTBEGIN(misc-no-recursion): as for a connection
  void await_clients() {
    if (!acceptor_->is_open()) return;
    acceptor_->async_wait(Tcp::acceptor::wait_read, [this](ErrorCode /*error*/) {
      if (accept_all()) return await_clients();
      // The process has no more descriptors. Clients wait in the system's queue until some are free.
      pause_->expires_after(kSweepInterval);
      pause_->async_wait([this](ErrorCode /*error*/) { accept_all(), await_clients(); });
    });
  }
  // NOLINTEND(misc-no-recursion)

  /// Accepts the clients that are waiting, and returns whether that was all.
  bool accept_all() {
    for (ErrorCode error;; ++accepted_) {
      EventLoop& loop = *loops_[accepted_ % loops_.size()];
      Socket socket = acceptor_->accept(loop.context, error);
      if (error) return error == asio::error::would_block;
      asio::post(loop.context, [&loop, own = std::move(socket)]() mutable {
        std::make_shared<Connection>(std::move(own), loop)->start();
      });
    }
  }

  ServeOptions options_;
  std::vector<std::unique_ptr<EventLoop>> loops_;
  std::optional<Tcp::acceptor> acceptor_;
  std::optional<asio::steady_timer> pause_;
  int port_ = 0;
  std::size_t accepted_ = 0;
  std::vector<std::jthread> threads_;
};

HttpServer::HttpServer(const std::string& address, const ServeOptions& options, std::size_t threads,
                       const std::function<std::unique_ptr<HttpHandler>()>& make_handler,
                       std::atomic<int>& connections) {
  try {
    const Tcp::endpoint endpoint(asio::ip::make_address(address), static_cast<std::uint16_t>(options.port));
    loops_ = std::make_unique<EventLoops>(endpoint, options, threads, make_handler, connections);
  } catch (const boost::system::system_error& error) {
    throw InputError(format_message("cannot listen on {}: {}. See {--host} and {--port}.",
                                    with_port(address, options.port), error.code().message()));
  }
  try {
    loops_->start();
  } catch (...) {
    loops_->stop();
    throw;
  }
}

HttpServer::~HttpServer() { loops_->stop(); }

int HttpServer::port() const { return loops_->port(); }

bool is_loopback(const std::string& address) {
  ErrorCode error;
  const asio::ip::address parsed = asio::ip::make_address(address, error);
  return !error && parsed.is_loopback();
}

}  // namespace shoal
