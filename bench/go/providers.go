package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"net/url"
	"os"
	"time"
)

const day = 86400

var (
	b64  = base64.RawURLEncoding
	p256 = elliptic.P256() // The same assembly as crypto/ecdh, which Debian 12's Go lacks.
)

func jwt(key *ecdsa.PrivateKey, header, claims string) string {
	signed := b64.EncodeToString([]byte(header)) + "." + b64.EncodeToString([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	must(0, err)
	return signed + "." + b64.EncodeToString(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// The wake's fields, without their braces.
func wake(quote string) string {
	return fmt.Sprintf(`"type":"wake","tag":"0x2a","channelType":"public","timestamp":%s%d%[1]s`, quote, time.Now().UnixMilli())
}

func apns(devices []subscription) provider {
	block, _ := pem.Decode([]byte(os.Getenv("APNS_KEY")))
	token := jwt(must(x509.ParsePKCS8PrivateKey(block.Bytes)).(*ecdsa.PrivateKey),
		fmt.Sprintf(`{"alg":"ES256","kid":%q}`, os.Getenv("APNS_KEY_ID")),
		fmt.Sprintf(`{"iss":%q,"iat":%d}`, os.Getenv("APNS_TEAM_ID"), time.Now().Unix()))
	urls := make([]*url.URL, len(devices))
	for i, device := range devices {
		urls[i] = must(url.Parse(os.Getenv("APNS_URL") + "/3/device/" + device.ApnsToken))
	}
	return func() func(int) *http.Request {
		header := http.Header{
			"Authorization": {"bearer " + token}, "Apns-Topic": {os.Getenv("APNS_TOPIC")},
			"Apns-Push-Type": {"alert"}, "Apns-Expiration": {fmt.Sprint(time.Now().Unix() + day)}, "User-Agent": {""},
		}
		body := []byte(`{"aps":{"alert":{"body":"New message"},"mutable-content":1},` + wake("") + `}`)
		return func(i int) *http.Request { return post(urls[i], header, body) }
	}
}

func fcm(devices []subscription) provider {
	target := must(url.Parse(os.Getenv("FCM_URL") + "/v1/projects/" + os.Getenv("FCM_PROJECT") + "/messages:send"))
	header := http.Header{
		"Authorization": {"Bearer " + os.Getenv("FCM_ACCESS_TOKEN")}, "Content-Type": {"application/json"}, "User-Agent": {""},
	}
	return func() func(int) *http.Request {
		start := `{"message":{"data":{` + wake(`"`) + `},"android":{"priority":"high","ttl":"86400s"},"token":"`
		return func(i int) *http.Request { return post(target, header, []byte(start+devices[i].FcmToken+`"}}`)) }
	}
}

type browser struct {
	endpoint    *url.URL
	point, auth []byte
	x, y        *big.Int
}

func webPush(devices []subscription) provider {
	browsers := make([]browser, len(devices))
	for i, device := range devices {
		b := &browsers[i]
		b.endpoint = must(url.Parse(device.Endpoint))
		b.point, b.auth = must(b64.DecodeString(device.Keys.P256dh)), must(b64.DecodeString(device.Keys.Auth))
		b.x, b.y = elliptic.Unmarshal(p256, b.point)
	}
	public := os.Getenv("VAPID_PUBLIC_KEY")
	key := &ecdsa.PrivateKey{D: new(big.Int).SetBytes(must(b64.DecodeString(os.Getenv("VAPID_PRIVATE_KEY"))))}
	key.Curve = p256
	key.X, key.Y = elliptic.Unmarshal(p256, must(b64.DecodeString(public)))
	token := jwt(key, `{"alg":"ES256","typ":"JWT"}`, fmt.Sprintf(`{"aud":"https://%s","exp":%d,"sub":"mailto:%s"}`,
		browsers[0].endpoint.Host, time.Now().Unix()+day/2, os.Getenv("VAPID_EMAIL")))
	header := http.Header{
		"Authorization": {"vapid t=" + token + ", k=" + public}, "Content-Encoding": {"aes128gcm"},
		"Ttl": {fmt.Sprint(day)}, "Urgency": {"high"}, "User-Agent": {""},
	}
	return func() func(int) *http.Request {
		record := []byte("{" + wake("") + "}\x02")
		return func(i int) *http.Request { return post(browsers[i].endpoint, header, encrypt(&browsers[i], record)) }
	}
}

func mac(key []byte, parts ...[]byte) []byte {
	h := hmac.New(sha256.New, key)
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}

// RFC 8291, with a fresh key and salt. Each HKDF output fits one block, so each step is one HMAC.
func encrypt(to *browser, record []byte) []byte {
	scalar, x, y, err := elliptic.GenerateKey(p256, rand.Reader)
	must(0, err)
	ours := elliptic.Marshal(p256, x, y)
	shared, _ := p256.ScalarMult(to.x, to.y, scalar)

	body := make([]byte, 16, 86+len(record)+16)
	must(rand.Read(body))
	secret := mac(mac(to.auth, shared.FillBytes(make([]byte, 32))), []byte("WebPush: info\x00"), to.point, ours, []byte{1})
	prk := mac(body, secret)
	gcm := must(cipher.NewGCM(must(aes.NewCipher(mac(prk, []byte("Content-Encoding: aes128gcm\x00\x01"))[:16]))))
	body = append(append(body, 0, 0, 0x10, 0, byte(len(ours))), ours...)
	return gcm.Seal(body, mac(prk, []byte("Content-Encoding: nonce\x00\x01"))[:12], record, nil)
}
