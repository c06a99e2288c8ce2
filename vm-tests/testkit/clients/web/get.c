/* Usage: get AUTHORITY_DER URL
 * Prints a site's front page, with musl's resolver and BearSSL. The page must end in a newline. */
#include <bearssl.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void fail(const char *step, const char *cause)
{
	printf("failed: %s: %s\n", step, cause);
	exit(1);
}

/* Debian builds BearSSL against glibc, whose checked copies musl lacks. */
void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
	if (size > room)
		abort();
	return memcpy(to, from, size);
}

void *__memset_chk(void *to, int byte, size_t size, size_t room)
{
	if (size > room)
		abort();
	return memset(to, byte, size);
}

static int dial(const char *host, const char *port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int error = getaddrinfo(host, port, &hints, &found);
	if (error)
		fail("getaddrinfo", gai_strerror(error));
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	if (fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen))
		fail("connect", strerror(errno));
	freeaddrinfo(found);
	return fd;
}

static int receive(void *fd, unsigned char *space, size_t size)
{
	ssize_t length = read(*(int *)fd, space, size);
	return length > 0 ? (int)length : -1;
}

static int transmit(void *fd, const unsigned char *bytes, size_t size)
{
	return (int)write(*(int *)fd, bytes, size);
}

static void append(void *stream, const void *bytes, size_t size)
{
	fwrite(bytes, 1, size, stream);
}

static br_x509_trust_anchor authority(const char *path)
{
	/* The key points into the decoder. */
	static br_x509_decoder_context decoder;
	unsigned char der[4096];
	char *name;
	size_t name_length;
	FILE *file = fopen(path, "rb"), *names = open_memstream(&name, &name_length);
	if (!file || !names)
		fail(path, strerror(errno));
	br_x509_decoder_init(&decoder, append, names);
	br_x509_decoder_push(&decoder, der, fread(der, 1, sizeof der, file));
	fclose(file);
	fclose(names);
	br_x509_pkey *key = br_x509_decoder_get_pkey(&decoder);
	if (!key)
		fail(path, "not a certificate");
	return (br_x509_trust_anchor){ { (unsigned char *)name, name_length }, BR_X509_TA_CA, *key };
}

int main(int argc, char **argv)
{
	static unsigned char records[BR_SSL_BUFSIZE_BIDI], response[4096];
	char scheme[6], host[256], request[512];
	if (argc != 3 || sscanf(argv[2], "%5[a-z]://%255[^/]", scheme, host) != 2)
		fail("usage", "get AUTHORITY_DER URL");
	int is_secure = !strcmp(scheme, "https"), fd = dial(host, is_secure ? "443" : "80");
	int size = snprintf(request, sizeof request, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host);

	br_x509_trust_anchor anchor = authority(argv[1]);
	br_ssl_client_context client;
	br_x509_minimal_context validator;
	br_sslio_context tls;
	if (is_secure) {
		br_ssl_client_init_full(&client, &validator, &anchor, 1);
		br_ssl_engine_set_buffer(&client.eng, records, sizeof records, 1);
		br_ssl_client_reset(&client, host, 0);
		br_sslio_init(&tls, &client.eng, receive, &fd, transmit, &fd);
		if (br_sslio_write_all(&tls, request, size) || br_sslio_flush(&tls))
			fail("TLS", "no handshake");
	} else if (write(fd, request, size) != size) {
		fail("write", strerror(errno));
	}

	for (size_t used = 0; used < sizeof response - 1; used++) {
		unsigned char *next = response + used;
		if ((is_secure ? br_sslio_read(&tls, next, 1) : receive(&fd, next, 1)) != 1)
			break;
		char *gap = strstr((char *)response, "\r\n\r\n");
		if (gap && strchr(gap + 4, '\n'))
			return fputs(gap + 4, stdout) == EOF;
	}
	fail("read", "no whole page");
}
