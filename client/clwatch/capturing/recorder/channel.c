// Calls to clwatch. Each has a connection of its own, so threads, forks and a program that closes every
// descriptor need no care.
#include "recorder.h"

enum { PATIENCE_SECONDS = 60 };

struct tally *tallies;
static struct { unsigned short family; char path[108]; } address = {.family = AF_UNIX};
static _Atomic int abandoned;  // clwatch has gone or does not answer

static void fail(struct call *call) {
    close(call->socket);
    call->socket = -1, abandoned = 1;
}

int open_channel(void) {
    const char *folder = getenv("CLWATCH_CAPTURE");
    char path[sizeof address.path];
    if (!folder) return 0;
    snprintf(address.path, sizeof address.path, "%s/socket", folder);
    snprintf(path, sizeof path, "%s/tally", folder);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return 0;
    tallies = mmap(NULL, TALLIES * sizeof *tallies, PROT_READ_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (tallies == (void *)-1) return 0;
    struct call call = begin(HELLO);
    return end(&call) != 0;
}

struct call begin(enum topic topic) {
    struct call call = {abandoned ? -1 : socket(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0)};
    if (call.socket < 0) return call;
    const long patience[2] = {PATIENCE_SECONDS, 0};
    setsockopt(call.socket, SOL_SOCKET, SO_RCVTIMEO, patience, sizeof patience);
    setsockopt(call.socket, SOL_SOCKET, SO_SNDTIMEO, patience, sizeof patience);
    while (call.socket >= 0 && connect(call.socket, &address, sizeof address))
        if (*__errno_location() != EINTR) fail(&call);
    put(&call, VERSION), put(&call, topic);
    return call;
}

static void transfer(struct call *call, char *bytes, size_t size, int sending) {
    while (size && call->socket >= 0) {
        long done = sending ? send(call->socket, bytes, size, MSG_NOSIGNAL) : recv(call->socket, bytes, size, 0);
        if (done > 0) bytes += done, size -= done;
        else if (!done || *__errno_location() != EINTR) fail(call);
    }
}

void put(struct call *call, u64 word) { transfer(call, (char *)&word, sizeof word, 1); }

void put_bytes(struct call *call, const void *bytes, size_t size) {
    put(call, bytes ? size : 0);
    if (bytes) transfer(call, (char *)bytes, size, 1);
}

void put_text(struct call *call, const char *text) { put_bytes(call, text, text ? strlen(text) : 0); }

// Empty where the driver does not say.
void put_info(struct call *call, query *ask, handle object, u32 name) {
    size_t size = 0;
    char *bytes = call->socket < 0 || ask(object, name, 0, NULL, &size) || !size ? NULL : malloc(size);
    put_bytes(call, bytes, bytes && !ask(object, name, size, bytes, NULL) ? size : 0);
    free(bytes);
}

u64 get(struct call *call) {
    u64 word = 0;
    transfer(call, (char *)&word, sizeof word, 0);
    return call->socket < 0 ? 0 : word;
}

// Gives the last word of the answer. Once that has come, the program may crash and nothing is lost.
u64 end(struct call *call) {
    u64 answer = get(call);
    if (call->socket >= 0) close(call->socket);
    return answer;
}
