package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/lastcall/lastcall/services/jobs"
)

// send posts a signed message. Its error says whether to try again, and when.
func (s *service) send(ctx context.Context, to endpoint, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return jobs.GiveUp(withoutURL(err))
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", now)
	request.Header.Set("Webhook-Signature", sign(to.Secret, id, now, body))

	response, err := s.client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	return judge(response)
}

func judge(response *http.Response) error {
	if response.StatusCode/100 == 2 {
		return nil
	}
	err := fmt.Errorf("the endpoint answered %d", response.StatusCode)
	if response.StatusCode == http.StatusGone {
		return jobs.GiveUp(err)
	}
	if wait, ok := retryAfter(response.Header.Get("Retry-After")); ok {
		return jobs.RetryAfter(err, min(wait, 24*time.Hour))
	}
	return err
}

// retryAfter reads a number of seconds, or a date.
func retryAfter(header string) (time.Duration, bool) {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	date, err := http.ParseTime(header)
	return time.Until(date), err == nil
}

// sign covers the time too, so that a receiver can refuse a replay.
func sign(secret, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return hex.EncodeToString(mac.Sum(nil))
}

// withoutURL keeps a URL, which may hold a tenant's token, out of the log.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
